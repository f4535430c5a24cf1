from devtest.cli import main

main()
