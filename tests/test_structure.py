"""What the library needs and offers, and the order of its layers."""

import re

from harness import BUILD, LIBRARY, ROOT, TESTS, run

# Each includes only itself and those before it.
LAYERS = ["include", "lib/base", "lib/os", "lib/config", "lib/heap", "lib/sampling", "lib/report",
          "scanner", "interpose"]


def symbols(which):
    listing = run(["nm", "--dynamic", "--format=posix", which, LIBRARY]).stdout
    return [line.split()[:2] for line in listing.splitlines()]


def test_library_needs_only_glibc():
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", run(["readelf", "-d", LIBRARY]).stdout)
    assert "libc.so.6" in needed
    of_glibc = r"libc\.so\.6|libpthread\.so\.0|ld-linux.*"
    assert [name for name in needed if not re.fullmatch(of_glibc, name)] == []
    required = [name for name, kind in symbols("--undefined-only") if kind == "U"]
    assert [name for name in required if "@GLIBC_" not in name] == []


def test_library_exports_only_what_it_means_to():
    lines = (TESTS / "exports.txt").read_text().splitlines()
    listed = {line for line in lines if line and not line.startswith("#")}
    assert {name for name, _ in symbols("--defined-only")} == listed


def test_manual_holds_the_option_table():
    table = run([BUILD / "tools/option-table"]).stdout
    assert "GLEANER_MODE" in table
    assert f"\n\n{table}\n" in (ROOT / "docs/options.md").read_text()


def layer_of(path):
    return next((n for n, layer in enumerate(LAYERS) if path.startswith(f"{layer}/")), None)


def test_each_layer_includes_only_those_before_it():
    sources = [
        str(path.relative_to(ROOT)) for folder in ("lib", "scanner", "interpose")
        for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".c", ".cpp")
    ]
    assert sources and [source for source in sources if layer_of(source) is None] == []
    # An include that is not spelt from the top of the project belongs to no layer, and fails.
    offences = [
        f"{source} includes {header}" for source in sources
        for header in re.findall(r'(?m)^\s*#\s*include "(.*)"', (ROOT / source).read_text())
        if header != "gleaner.h"
        and (layer_of(header) is None or layer_of(header) > layer_of(source))
    ]
    assert offences == []
