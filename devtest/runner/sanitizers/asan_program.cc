// Built with the sanitizers and never run: its list of libraries says which ones Python must preload.
#include <iostream>

int main(int argc, char** argv) { std::cout << argv[argc - 1]; }
