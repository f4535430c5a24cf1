"""Finding launches in source text, and judging them."""

import codecs
import cProfile
import pstats
import random

import pytest

from devtest.cli.launches import lexer
from devtest.cli.launches.rule import Names
from devtest.cli.launches.verdicts import find_launches
from testing.unit.cli.launches.shorthand import expand


def verdicts(code):
    """Each launch's line, and whether it is checked."""
    data = expand(code).encode() if isinstance(code, str) else code
    return [(launch.line, not launch.problem) for launch in find_launches(data, "a.cu", Names())]


@pytest.mark.parametrize(
    "launch",
    [
        "k<<<p->grid, n>>5>>>(x);",
        "k<<<static_cast<int>(g), b>>>(x);",
        "k<<<f<A<B<int>>>(g), a > b ? 1 : 2, 0, s>>>(x);",
        "ns::k<T, std::pair<A, B>><<<dim3{1, 2}, b>>>(x[i[0]]);",
        "(*table[i])<<<g, b>>>();",
        "k << <g, b >> > (x);",
        "k<< /* why */ <g, b>>>(x);",
        "k<<\\\n<g, b>>>(x);",
        "k<<<g,\n b>>>\n(x,\n y)\n;",
        'k<<<g, b>>>(")", \')\', ";", R"x()")x", 1\'000);',
        "k<<<g, b>>>([=] __device__(int i) { a[i] = 0; return; });",
        "DISPATCH(type, k<<<g, b>>>(x), other);",
        "if (a) @L",
        "if (a) f(); else @L",
        "for (int i = 0; i < n; ++i) @L",
        "case 1: @L",
        "k<<<g, b>>>(x\n#if A\n, y\n#else\n, z\n#endif\n);",
    ],
)
@pytest.mark.parametrize(
    "around",
    [
        "%s",
        "void f() { %s }",
        "template <class T> struct S { template <int N> static void f() { %s } };",
        'void f() { AT_DISPATCH_ALL_TYPES(t, "f", [&] { %s }); }',
        'BEGIN_NAMESPACE API(x) what is this ]] "http://" $ ` { %s END',
    ],
)
def test_every_form_of_launch_is_found_and_judged_anywhere(launch, around):
    assert verdicts(around % f"{launch} other();") == [(1, False)]
    assert verdicts(around % f"{launch}\n@C") == [(1, True)]


@pytest.mark.parametrize(
    "after",
    [
        "MY_KERNEL_LAUNCH_CHECK ( ) ;",
        "KERNEL_LAUNCH_CHECK();",
        "// why\n/* and\nwhy */ @C",
        "; @C",
        "{ @C }",
        "do { @C } while (0);",
        "CUDA_CHECK(cudaGetLastError());",
        "ns::check(::cudaPeekAtLastError(), __FILE__);",
        "return cudaGetLastError();",
        "return Status{cudaGetLastError()};",
        "if (cudaGetLastError() != cudaSuccess) abort();",
        "if (auto e = cudaGetLastError(); e != cudaSuccess) { fail(e); }",
        "const cudaError_t e = cudaGetLastError(); if (e) fail();",
        "cudaError_t e{cudaGetLastError()}; return e;",
        "*status = cudaGetLastError();",
        "status = cudaGetLastError(); }",
        "cudaDeviceSynchronize(); @C",
        "\n#pragma unroll\n#define X 1\n@C",
        "\n#if A\n@C\n#elif B\n@C\n#else\nreturn cudaGetLastError();\n#endif",
        "\n#ifdef A\n@C\n#else\n#error no\n#endif",
        "\n#ifdef A\n#include <a.h>\n#endif\n@C",
    ],
)
def test_checks(after):
    assert verdicts(f"@L {after}") == [(1, True)]


@pytest.mark.parametrize(
    "after",
    [
        "",
        "// @C",
        "/* @C */",
        "// continued \\\n@C",
        'puts("@C");',
        "other(); @C",
        "} @C",
        "}); @C",
        "else @C",
        "else { @C }",
        "break; @C",
        "return; @C",
        "if (debug) @C",
        "if (debug) { @C }",
        "while (debug) @C",
        "for (; debug;) @C",
        "debug && ok(cudaGetLastError());",
        "return debug ? cudaGetLastError() : cudaSuccess;",
        "auto later = [&] { @C };",
        "auto later = [&]() mutable { @C };",
        "KERNEL_LAUNCH_CHECK_NOT();",
        "cudaGetLastError();",
        "::cudaGetLastError();",
        "(void)cudaGetLastError();",
        "static_cast<void>(cudaPeekAtLastError());",
        "std::ignore = cudaGetLastError();",
        "assert(cudaGetLastError() == cudaSuccess);",
        "auto getter = cudaGetLastError; use(getter);",
        "cudaError_t e = cudaGetLastError(); } void g() { use(e); }",
        "cudaError_t e(cudaGetLastError()); }",
        "CUDA_CHECK(cudaDeviceSynchronize());",
        "\n#ifndef NDEBUG\n@C\n#endif\n}",
        "\n#if 0\n@C\n#endif",
        "\n#if A\n@C\n#else\nother();\n#endif\n@C",
        "\n#if A\n#if B\n@C\n#endif\n#else\n@C\n#endif",
        "\n#define LATER @C",
    ],
)
def test_what_is_no_check(after):
    assert verdicts(f"@L {after}") == [(1, False)]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("@L\n@L\n@C", [(1, False), (2, True)]),
        ("@L @L", [(1, False), (1, False)]),
        ("if (a) @L\nelse @L\n@C", [(1, True), (2, True)]),
        ("if (a) @L\nelse @L\nother();", [(1, False), (2, False)]),
        ("if (a) @L\nelse { @L @C }", [(1, False), (2, True)]),
        ("if (f(a)) { {g();} @L }\nelse if constexpr (b) { @L } else h();\n@C", [(1, True), (2, True)]),
        ("f(); { if (a) { if (b) {{ @L }} } else { g(); } } @C", [(1, True)]),
        ("if (a) { @L } other(); @C", [(1, False)]),
        ("if (a) { @L } else { return; } if (b) @C", [(1, False)]),
        ("f(); while (a) { if (b) { @L } } @C", [(1, False)]),
        ("auto later = [&](int) { if (a) { @L } }; @C", [(1, False)]),
        ("auto later = [&] { { @L } }; @C", [(1, False)]),
        ("#if A\nif (a) {} else\n#endif\n{ @L }\n@C", [(4, True)]),
        ("#if A\nif (a) {\n#else\nauto f = [] {\n#endif\n@L };\n@C", [(6, False)]),
        ("return @L\n@C", [(1, False)]),
        ("if (a) return;\n@L @C", [(2, True)]),
        ("#define GO(x) k<<<1, 1>>>(x)\n;@C", [(1, False)]),
        ("#define GO @L\n@C", [(1, False)]),
        ("#define GO(T) \\\n k_##T /* a\n b */ \\ \n <<<1, 1>>>(#T); \\\n @C", [(4, True)]),
        ("#define GO(T) do { /* a */ \\\n @L \\\n } while (0)", [(2, False)]),
        ("#define GO @L CHECK(cudaGetLastError())", [(1, True)]),
        ("#define CONFIG <<<1, 1>>>\nk CONFIG(x);", [(1, False)]),
        ("#if A\n@L\n#else\n@L\n#endif\n@C", [(2, True), (4, True)]),
        ("#if A\n@L\n#else\n@C\n#endif", [(2, False)]),
        ("#if A\nvoid f(int) {\n#else\nvoid f() {\n#endif\n@L\n}", [(6, False)]),
        ("#if 0\ndon't\n#endif\n@L", [(4, False)]),
        ("k<<<1, 1>>>(x", [(1, False)]),
        ("/* never closed\n@L", [(2, False)]),
        ('f("never closed);\n@L', [(2, False)]),
        ("f('\"'); @L g('\"');", [(1, False)]),
        ("n = 0xFF'FF'FF; @L c = 'a';", [(1, False)]),
        ("n = 1.5'0; @L c = u8'a';", [(1, False)]),
        ('f("/*"); @L f("*/");', [(1, False)]),
        ('f("\\\\"); @L f("");', [(1, False)]),
        ("@L\n" + "#if A\n#endif\n" * 40 + "@C", [(1, True)]),
        ("if (a) { @L }\n" + "#if A\nelse if (b) { f(); }\n#endif\n" * 40 + "@C", [(1, True)]),
        ("if (a) { @L }\n" + "#if A\nelse if (b) { f(); }\n#endif\n" * 40 + "g();", [(1, False)]),
        ("@L\nf(cudaGetLastError()\n" + "#if A\n#endif\n" * 40 + ");", [(1, False)]),
        ("#if A\nwhile (a) { @L\n#else\nif (a) { @L\n#endif\n}\n@C", [(2, False), (4, True)]),
        ("if (a) {\n#define END }\n@L }\n@C", [(3, True)]),
        ("@L\n#else\n#endif\n#endif\n@C", [(1, True)]),
    ],
)
def test_lines_and_verdicts(code, expected):
    assert verdicts(code) == expected


@pytest.mark.parametrize(
    "code",
    [
        "// @L",
        "/*\n@L\n*/",
        "/*/ @L */",
        "// a \\\n@L",
        'f("@L");',
        'f("\\" @L");',
        'f(u8R"x(\n)" @L\n)x");',
        '#define TEXT "@L" // @L',
        "friend S& operator<<<T>(S&, const T&);",
        "friend S& operator << <>(S&, const T&);",
        "A<B<C<int>>> a = b << c >> d;",
    ],
)
def test_what_is_no_launch(code):
    assert verdicts(code) == []


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (b"", "latin-1"),
        (b"", "utf-16"),
        (b"", "utf-32"),
        (b"", "utf-16-le"),
    ],
)
def test_files_as_editors_save_them(newline, mark, encoding):
    code = expand('#define GO @L \\\n @C\n// caf\xe9 @L\nf("\xe9"); @L\n').replace("\n", newline)
    assert verdicts(mark + code.encode(encoding)) == [(1, True), (4, False)]


@pytest.mark.parametrize(
    ("first", "link", "last"),
    [
        ("if (a) { if (b) { @L }\n", "else if (n == %d) { @L }\n", "} @C"),
        ("#define GO if (a) @L ", "else if (n == %d) @L ", "@C"),
        ("if (a) { @L }\n", "#if N == %d\nelse if (n) { @L }\n#endif\n", "@C"),
        ("#if A\n@L\n", "#elif N == %d\n@L\n", "#endif\n@C"),
    ],
)
def test_the_work_grows_as_the_number_of_branches(first, link, last):
    def calls(branches):
        with cProfile.Profile() as profile:
            found = verdicts(first + "".join(link % each for each in range(branches)) + last)
        assert [is_checked for _, is_checked in found] == [True] * (branches + 1)
        return pstats.Stats(profile).total_calls

    assert calls(400) < 4.5 * calls(100)


def test_random_text_around_launches_hides_none_and_adds_none():
    rng = random.Random(0)
    inside = ["@L", "@C", "//", "/*", "(", ")", "#", " ", "R", "x" * 40, "\\\\", "\\n", "\\q", "\\x", "\xe9"]
    code = [*">(){}a/*$`;\n", "template", "< a", "[[", "]]", "::", "1'0", "\\ x"]

    def text(*more):
        return "".join(rng.choices([*inside, *more], k=rng.randrange(8)))

    makers = [
        lambda: rng.choice(code),
        lambda: rng.choice(code),
        lambda: '"' + text('\\"', "'", "*/") + '"',
        lambda: rng.choice(["'\"'", "'\\''", "L'/'", "'ab'", "'\\\\'"]),
        lambda: 'R"end(' + text('"', ')"', "'", " \n", "*/") + ')end"',
        lambda: "/* " + text('"', "'", " \n").replace("*/", "* /") + " */",
        lambda: "// " + text('"', "'", "*/") + " .\n",
    ]
    for _ in range(300):
        noise = [" ".join(rng.choice(makers)() for _ in range(rng.randrange(12))) for _ in range(3)]
        source = f"{noise[0]} ; @L @C {noise[1]} ; @L other(); {noise[2]}"
        assert [is_checked for _, is_checked in verdicts(source)] == [True, False], source


def test_tokens_lose_nothing_of_a_line_that_makes_no_sense():
    rng = random.Random(0)
    words = [*"()[]{};,<>", "<<<", ">>>", "name", "if", "12", "operator", "&&", "@", "\\"]
    for _ in range(500):
        line = " ".join(chosen := rng.choices(words, k=rng.randrange(20)))
        found = lexer.tokens(line.encode())
        assert "".join(found) == line.replace(" ", "")
        assert [each for each in found if each in "name ()[]{};"] == [each for each in chosen if each in "name ()[]{};"]
