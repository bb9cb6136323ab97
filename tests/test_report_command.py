"""`gleaner report`: its symbols, its formats, and what it makes of bad input."""
# needs: binutils dwz libdebuginfod1 xz-utils
# soak needs: chromium clang golang-go

import copy
import gzip
import http.server
import json
import os
import pty
import re
import shutil
import subprocess
import threading

import pytest

from harness import BUILD, LIBRARY, MIB, run, settings
from reports.building import SOURCES, build, document, place, save, site

GLEANER = BUILD / "gleaner"
# Written by gleaner. Every later release must open them, so they are never edited.
VERSION_1 = SOURCES / "version-1.json"
RELEASE_0_2 = SOURCES / "release-0.2.json"
MARKUP = "<script>document.title='ran'</script><img src=x><!--\x1b[2J\u202e"

STACK = [
    ("f", *place("program.cpp", "f"), False),
    ("shop::Basket<int>::add(int)", *place("program.cpp", "add"), True),
    ("shop::(anonymous namespace)::restock", *place("program.cpp", "restock"), True),
    ("shop::checkout()", *place("program.cpp", "checkout"), False),
    ("library_private", *place("library.c", "library_private"), False),
    ("library_entry", *place("library.c", "library_entry"), False),
    ("main", *place("program.cpp", "main"), False),
]
UNNAMED = (None, None, None, False)
WITHOUT_PROGRAM = [UNNAMED, UNNAMED, *STACK[4:6], UNNAMED]


def report(*arguments, check=True, **environment):
    __tracebackhide__ = True
    return run([GLEANER, "report", *arguments], {"DEBUGINFOD_URLS": ""} | environment, check=check)


def shell(script, *arguments):
    """Runs the script with the command as $0."""
    return run(["sh", "-c", script, GLEANER, *arguments], {"DEBUGINFOD_URLS": ""}, check=False)


def refusal(*arguments):
    result = report(*arguments, check=False)
    assert (result.status, result.stdout) == (2, "")
    return result.stderr


def symbolised(*arguments, **environment):
    return json.loads(report("-f", "json", *arguments, **environment).stdout)


def stack_of(result):
    return [(frame["function"], frame["file"], frame["line"], frame["inlined"])
            for frame in result["sites"][0]["frames"]]


class Sample:
    """A copy of the sample program that a test may change, and a report that leads to it."""

    def __init__(self, folder, content):
        self.folder, self.content = folder, content
        self.program, self.library = folder / "bin/program", folder / "bin/library.so"
        self.path = save(folder / "leaks.json", content)

    def split_off_debug(self, target):
        target.parent.mkdir(parents=True, exist_ok=True)
        run(["objcopy", "--only-keep-debug", "--compress-debug-sections", self.program, target])
        run(["strip", self.program])
        return target

    def by_build_id(self, directory):
        identity = self.content["modules"][0]["build_id"]
        return directory / ".build-id" / identity[:2] / f"{identity[2:]}.debug"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    return folder, build(folder)


@pytest.fixture(scope="module")
def other_build(tmp_path_factory):
    """The same code at the same addresses, so that only a check of the build id refuses it."""
    folder = tmp_path_factory.mktemp("other")
    build(folder, "-Wl,--build-id=0x" + "12" * 20)
    return folder / "program"


@pytest.fixture
def sample(original, tmp_path):
    folder, content = original
    shutil.copytree(folder, tmp_path / "bin")
    return Sample(tmp_path, json.loads(json.dumps(content).replace(str(folder), f"{tmp_path}/bin")))


@pytest.fixture
def mixed(tmp_path):
    """A report with one of everything, whose frames are bare addresses."""
    content = document([
        site([[-1, 0x10], [-1, 0x90]], lost=MIB, indirect=MIB // 4, doubtful=MIB),
        site([[-1, 0x20], [-1, 0x90]], grown=64 * MIB, reachable=MIB),
        site([[-1, 0x30], [-1, 0x90]], lost=3 * MIB),
        site([[-1, 0x40], [-1, 0x90]], reachable=900 * MIB),
        site([[-1, 0x30], [-1, 0xa0]], lost=2 * MIB),
    ], misuse=[{"kind": "double-free", "count": 3, "size": 48, "frames": [[-1, 0x50]]},
               {"kind": "write-after-free", "count": 1, "size": 64, "frames": []}])
    return save(tmp_path / "mixed.json", content)


# Real reports


@pytest.fixture
def leaker(tmp_path):
    run(["gcc", "-g", "-O1", SOURCES / "leaker.c", "-o", tmp_path / "leaker"])
    return tmp_path / "leaker"


def check_names_the_leakers_lines(text):
    assert int(re.search(r"(\d+) cycles", text)[1]) > 0
    firsts = re.findall(r"(?m)^(LOST|MISUSE): .*\n\n  1\. .*\n +main  (.*):(\d+)$", text)
    assert [(section, file, int(line)) for section, file, line in firsts] == [
        (marker.upper(), *place("leaker.c", marker)) for marker in ("lost", "misuse")]


def test_report_of_the_library_names_the_lines(leaker):
    path = leaker.with_name("leaks.json")
    run([leaker], settings(LIBRARY, report=path, sample="all"))
    check_names_the_leakers_lines(report(path).stdout)


def test_text_folds_the_frames_inside_the_standard_library(tmp_path):
    (tmp_path / "a.cpp").write_text("""#include <vector>
        std::vector<int>* volatile latest;
        int main() {
          for (int n = 0; n < 9; ++n) latest = new std::vector<int>, latest->reserve(99);
        }""")
    run(["g++", "-g", "-O2", "a.cpp"], cwd=tmp_path)
    run(["./a.out"], settings(LIBRARY, report="r.json", sample="all"), cwd=tmp_path)
    functions = [name for name, *_ in stack_of(symbolised(tmp_path / "r.json"))]
    inner = functions.index("main") - 1
    assert inner > 1 and "reserve" in functions[inner]
    shown = rf"  1\. .*\n +\({inner} frames inside the C\+\+ library\)\n.*reserve.*\n +main "
    assert re.search(shown, report(tmp_path / "r.json").stdout)


def test_running_process_is_asked_even_after_its_binary_was_replaced(leaker):
    with subprocess.Popen([leaker], env=settings(LIBRARY, report=f"{leaker}.json", sample="all"),
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(40, process.kill)
        watchdog.start()
        try:
            assert process.stdout.readline() == "ready\n"
            leaker.unlink()
            shutil.copy("/bin/true", leaker)
            check_names_the_leakers_lines(report(process.pid).stdout)
        finally:
            watchdog.cancel()
            process.kill()
    assert str(process.pid) in refusal(process.pid)


def test_file_named_like_a_process_is_a_file(mixed):
    mixed.rename(mixed.with_name(str(os.getpid())))
    assert "LOST" in run([GLEANER, "report", os.getpid()], cwd=mixed.parent).stdout


def test_version_1_still_opens(tmp_path):
    text = report(VERSION_1).stdout
    assert "LOST: 31.9 MiB at 1 site" in text and "double free, once" in text
    assert "grew by 31.9 MiB" in text and "/opt/shop/leaker was not found" in text
    for name in ["a.html", "a.pb.gz", "a.folded", "a.json"]:
        report(VERSION_1, "-o", tmp_path / name)


def test_report_of_release_0_2_opens_whole(tmp_path):
    stored = json.loads(RELEASE_0_2.read_text())
    read = json.loads(report(RELEASE_0_2, "-f", "json").stdout)
    (process,) = read["processes"]
    assert process == {key: stored[key] for key in process} and "history" in process
    sections = {"sites": ("samples", "lost", "reachable"), "modules": ("path", "build_id"),
                "misuse": ("kind", "count", "size")}
    for section, keys in sections.items():
        assert [[entry[key] for key in keys] for entry in read[section]] == [
            [entry[key] for key in keys] for entry in stored[section]] != []
    for read_site, stored_site in zip(read["sites"], stored["sites"]):
        assert [[frame["module"], frame["offset"]] for frame in read_site["frames"]
                if not frame["inlined"]] == stored_site["frames"]
    for name in ["a.txt", "a.html", "a.pb.gz", "a.folded"]:
        report(RELEASE_0_2, "-o", tmp_path / name)


# Symbols


@pytest.mark.parametrize("flags", ["", "-gdwarf-4 -no-pie", "-gsplit-dwarf", "-O0 -gz"])
def test_frames_have_function_file_and_line(tmp_path, flags):
    result = symbolised(save(tmp_path / "r.json", build(tmp_path, *flags.split())))
    assert stack_of(result) == STACK
    assert result["notes"] == []


@pytest.mark.soak
def test_frames_of_a_clang_build(tmp_path):
    stack = stack_of(symbolised(save(tmp_path / "r.json", build(tmp_path, compiler="clang"))))
    assert [(name.removesuffix("()"), *rest) for name, *rest in stack] == [
        (name.removesuffix("()"), *rest) for name, *rest in STACK]


def test_stripped_function_does_not_take_its_neighbours_name(sample):
    in_order = re.findall(r"library_\w+", run(["nm", "-n", sample.library]).stdout)
    assert in_order[:2] == ["library_bystander", "library_private"]
    run(["strip", sample.library])
    result = symbolised(sample.path)
    assert stack_of(result)[4:6] == [UNNAMED, ("library_entry", None, None, False)]
    [note] = result["notes"]
    assert "library.so has no debug information" in note
    assert sample.content["modules"][1]["build_id"] in note


def test_symbol_table_alone_gives_names(sample):
    run(["strip", "--strip-debug", sample.program])
    names = [frame[0] for frame in stack_of(symbolised(sample.path))]
    assert names == ["f", "shop::checkout()", "library_private", "library_entry", "main"]


def test_compressed_symbol_table_gives_names(sample):
    """Fedora and its kin leave one in every stripped binary."""
    symbols = sample.split_off_debug(sample.folder / "symbols")
    run(["strip", "--strip-debug", symbols])
    run(["xz", symbols])
    run(["objcopy", "--add-section", f".gnu_debugdata={symbols}.xz", sample.program])
    assert stack_of(symbolised(sample.path))[1][0] == "shop::checkout()"


@pytest.mark.parametrize("where", ["bin/symbols", "bin/.debug/symbols", "debug/symbols"])
def test_debug_file_is_found_by_its_link(sample, where):
    debug = sample.split_off_debug(sample.folder / where)
    run(["objcopy", f"--add-gnu-debuglink={debug}", sample.program])
    (sample.folder / "debug").mkdir(exist_ok=True)
    assert stack_of(symbolised("--debug-dir", sample.folder / "debug", sample.path)) == STACK


def test_debug_file_is_found_by_build_id_and_needs_no_binary(sample):
    sample.split_off_debug(sample.by_build_id(sample.folder / "debug"))
    options = ["--debug-dir", sample.folder / "bin", "--debug-dir", sample.folder / "debug"]
    assert stack_of(symbolised(sample.path)) == WITHOUT_PROGRAM
    assert stack_of(symbolised(*options, sample.path)) == STACK
    sample.program.unlink()
    assert stack_of(symbolised(*options, sample.path)) == STACK


def test_unstripped_copy_serves_as_debug_file(sample, original):
    run(["strip", sample.program])
    assert stack_of(symbolised("--debug-dir", original[0], sample.path)) == STACK


def test_shared_debug_file_must_be_of_the_same_build(sample):
    twin, shared = shutil.copy(sample.program, sample.folder), sample.folder / "shared.debug"
    run(["dwz", "-m", shared, sample.program, twin])
    assert stack_of(symbolised(sample.path)) == STACK
    shutil.copy(sample.library, shared)
    result = symbolised(sample.path)
    assert stack_of(result)[:2] == [(name, None, None, False) for name in ("f", STACK[3][0])]
    assert f"needs {shared}" in result["notes"][0]


def test_other_build_gives_no_names(sample, other_build):
    shutil.copy(other_build, sample.program)
    debug = sample.by_build_id(sample.folder)
    debug.parent.mkdir(parents=True)
    shutil.copy(other_build, debug)
    result = symbolised("--debug-dir", sample.folder, sample.path)
    assert stack_of(result) == WITHOUT_PROGRAM
    assert f"program is another build (build id {'12' * 20};" in result["notes"][0]


@pytest.mark.parametrize("replace, cause", [
    (lambda path: None, "was not found"),
    (lambda path: path.write_text("#!/bin/sh\n"), "cannot be read (not an ELF file)"),
    (os.mkfifo, "cannot be read (not an ELF file)"),
], ids=["missing", "script", "pipe"])
def test_binary_that_cannot_be_read_is_named(sample, replace, cause):
    sample.program.unlink()
    replace(sample.program)
    text = report(sample.path).stdout
    assert f"{sample.program} {cause}" in text
    assert f"??  program+{sample.content['sites'][0]['frames'][0][1]:#x}\n" in text


def test_path_that_is_not_utf8_is_found(sample):
    odd = os.fsencode(sample.folder) + b"/caf\xe9"
    os.rename(sample.program, odd)
    sample.content["modules"][0] |= {"path": odd.decode(errors="replace"), "path_hex": odd.hex()}
    result = symbolised(save(sample.path, sample.content))
    assert stack_of(result) == STACK and result["modules"][0]["path"].endswith("/caf\\xe9")


def test_without_build_id_time_and_checksum_decide(tmp_path):
    sample = Sample(tmp_path, build(tmp_path / "bin", "-Wl,--build-id=none"))
    debug = sample.split_off_debug(tmp_path / "bin/symbols")
    run(["objcopy", f"--add-gnu-debuglink={debug}", sample.program])
    os.utime(sample.program, (0, sample.content["started_unix_ms"] / 1000 + 1))
    result = symbolised(sample.path)
    assert stack_of(result) == WITHOUT_PROGRAM
    assert "has changed since the process started" in result["notes"][0]
    os.utime(sample.program, (0, 0))
    assert stack_of(symbolised(sample.path)) == STACK
    with open(debug, "ab") as file:
        file.write(b"\0")
    assert stack_of(symbolised(sample.path)) == WITHOUT_PROGRAM


def test_sysroot_keeps_absolute_links_inside(sample):
    root = sample.folder / "root"
    sample.split_off_debug(sample.by_build_id(root / "usr/lib/debug"))
    (sample.folder / "bin").rename(root / "release")
    inside = root / sample.folder.relative_to("/")
    inside.mkdir(parents=True)
    (inside / "bin").symlink_to("/current")
    (root / "current").symlink_to("../../release")
    assert stack_of(symbolised("--sysroot", root, sample.path)) == STACK
    (root / "release/library.so").unlink()
    assert f"library.so was not found under {root}" in report("--sysroot", root, sample.path).stdout


def test_debuginfod_is_asked_only_if_configured(sample):
    body = sample.split_off_debug(sample.folder / "served").read_bytes()
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        configured = {"DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*",
                      "DEBUGINFOD_CACHE_PATH": str(sample.folder / "cache")}
        unconfigured = configured | {"DEBUGINFOD_URLS": ""}
        assert stack_of(symbolised(sample.path, **unconfigured)) == WITHOUT_PROGRAM
        assert stack_of(symbolised(sample.path, **configured)) == STACK
        assert requests == [f"/buildid/{sample.content['modules'][0]['build_id']}/debuginfo"]
        # A server that answers with the wrong file is not believed.
        sample.content["modules"][0]["build_id"] = "34" * 20
        save(sample.path, sample.content)
        assert stack_of(symbolised(sample.path, **configured)) == WITHOUT_PROGRAM
        assert len(requests) == 2
        server.shutdown()


# Formats


def test_text_has_lost_then_growing_then_misuse(mixed):
    assert report(mixed).stdout == """\
/opt/shop, pid 41, up 30m 0s, mode park, 3 cycles
  6.00 MiB lost, 6.00 MiB parked, 4.00 KiB live, 16.0 KiB resident
Sites estimate the bytes asked for, from one stack per 512 KiB.

LOST: 6.00 MiB at 3 sites. Nothing points to this memory.
What is doubtful may still be in use, through pointers that the program hides.

  1. 3.00 MiB in 49,152 blocks, 6.00 MiB an hour (2 samples)
     ??  0x30
     ??  0x90

  2. 2.00 MiB in 32,768 blocks, 4.00 MiB an hour (2 samples)
     ??  0x30
     ??  0xa0

  3. 1.00 MiB in 16,384 blocks, 2.00 MiB an hour; 256 KiB held by other lost blocks; \
all doubtful (2 samples)
     ??  0x10
     ??  0x90

GROWING: 64.0 MiB at 1 site. The program still points to this memory, so gleaner cannot remove it.

  1. grew by 64.0 MiB to 65.0 MiB in 1,064,960 blocks, 128 MiB an hour (2 samples)
     ??  0x20
     ??  0x90

MISUSE: 2 places at which the program used the heap wrongly.

  1. double free, 3 times, in a block of 48 B
     ??  0x50

  2. write after free, once, in a block of 64 B; the stack is that of the free
     (no call stack)
"""


def test_top_and_depth_shorten_without_losing_bytes(mixed):
    assert "And 3.00 MiB at 2 smaller sites" in report("--top", "1", mixed).stdout
    assert report("--depth", "1", "-f", "folded", mixed).stdout == f"0x10 {MIB}\n0x30 {5 * MIB}\n"


def test_folded_stacks_start_at_the_root(sample, mixed):
    names = ";".join(frame[0] for frame in reversed(STACK))
    assert report("-f", "folded", sample.path).stdout == f"{names} {MIB}\n"
    assert report("-f", "folded", "--measure", "growing", mixed).stdout == f"0x90;0x20 {64 * MIB}\n"


def protobuf(data):
    """A message as lists of values by field number."""
    stream, fields = iter(data), {}
    for key in varints(stream):
        value = next(varints(stream))
        if key & 7 == 2:
            value = bytes(next(stream) for _ in range(value))
        fields.setdefault(key >> 3, []).append(value)
    return fields


def varints(data):
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value
            value = shift = 0


def test_profile_holds_the_stack(sample):
    report(sample.path, "-o", sample.folder / "leaks.pb.gz")
    profile = protobuf(gzip.decompress((sample.folder / "leaks.pb.gz").read_bytes()))
    strings = [text.decode() for text in profile[6]]
    locations, functions = ({entry[1][0]: entry for entry in map(protobuf, profile[field])}
                            for field in (4, 5))
    [entry] = map(protobuf, profile[2])
    lines = [protobuf(line) for number in varints(entry[1][0]) for line in locations[number][4]]
    assert [(strings[functions[line[1][0]][2][0]], strings[functions[line[1][0]][4][0]], line[2][0])
            for line in lines] == [frame[:3] for frame in STACK]
    types = [strings[protobuf(kind)[1][0]] for kind in profile[1]]
    assert dict(zip(types, varints(entry[2][0])))[strings[profile[14][0]]] == MIB


@pytest.mark.soak
def test_go_opens_the_profile(sample, mixed):
    def pprof(path, *options):
        report(path, "-o", sample.folder / "leaks.pprof")
        return run(["go", "tool", "pprof", *options, sample.folder / "leaks.pprof"]).stdout

    lines = pprof(sample.path, "-top", "-lines")
    assert "File: program" in lines and "Type: lost_space" in lines
    assert re.search(rf"100% +shop::Basket::add \S+program.cpp:{STACK[1][2]} \(inline\)", lines)
    assert re.search(r"64MB +100% +0x20", pprof(mixed, "-top", "-sample_index=growing_space"))


@pytest.fixture
def with_markup(sample):
    """Has the markup in a function's name, a module's path and every other text of a report."""
    run(["objcopy", "--strip-debug", "--redefine-sym", f"f={MARKUP}", sample.program])
    content = sample.content | {"executable": MARKUP, "mode": MARKUP}
    content["modules"][1]["path"] = f'/"\\{MARKUP}'
    content["misuse"] = [{"kind": MARKUP, "count": 1, "size": 0, "frames": [[1, 1]]}]
    return save(sample.path, content)


@pytest.mark.parametrize("form", ["text", "folded", "json", "html"])
def test_control_characters_are_escaped(with_markup, form):
    result = report("-f", form, with_markup)
    assert "x1b[2J" in result.stdout
    assert not re.search("[\x1b\u202e]", result.stdout + result.stderr)


def test_page_is_whole_and_its_data_holds_no_markup(with_markup):
    page = report("-f", "html", with_markup).stdout
    data = re.search(r'(?s)type="application/json">(.*?)</script>', page)[1]
    assert "<" not in data
    assert any(frame["function"] and "<script>" in frame["function"]
               for frame in json.loads(data)["frames"])
    assert not re.search(r"\b(src|href)=|url\(|@import", page.replace(data, ""))


def rendered(path):
    """The page's body, as Chromium has it once the script has run."""
    page = path.with_suffix(".html")
    report(path, "-o", page)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
             "--disable-background-networking", "--disable-component-update", "--dump-dom",
             "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={path.parent}/profile"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    dom = run(["chromium", *flags, page.as_uri()], memory_cap=4096 * MIB).stdout
    return dom.partition('<script id="data"')[0]


@pytest.mark.soak
def test_browser_draws_the_page(mixed):
    dom = rendered(mixed)
    assert dom.count("<polyline") == 4 and "longest stop" in dom.lower()
    assert re.findall(r"width: ([\d.]+)%[^>]*>0x90<", dom) == ["66.6667"]
    assert "6 MiB at 3 sites" in dom and "<td>double free</td>" in dom


@pytest.mark.soak
def test_browser_shows_markup_as_text(with_markup):
    dom = rendered(with_markup)
    assert dom.count("&lt;script&gt;") > 4
    assert "<script" not in dom and "<img" not in dom and "<title>ran" not in dom


# Several reports


def test_processes_are_added_up_whatever_their_modules_order(sample):
    child = copy.deepcopy(sample.content) | {"pid": 42}
    child["modules"].reverse()
    for frame in child["sites"][0]["frames"]:
        frame[0] = 1 - frame[0]
    other = save(sample.folder / "child.json", child)
    result = symbolised(sample.path, other)
    assert [entry["lost"]["bytes"] for entry in result["sites"]] == [2 * MIB]
    assert stack_of(result) == STACK and len(result["processes"]) == 2
    piped = shell('cat "$@" | "$0" report -f json -', sample.path, other)
    assert json.loads(piped.stdout) == result


def test_only_the_latest_report_of_a_process_counts(tmp_path):
    early, late = (save(tmp_path / f"{n}.json", document([site([[-1, 1]], lost=n * MIB)],
                                                         uptime_ns=n, started_unix_ms=5))
                   for n in (1, 2))
    result = report("-f", "folded", early, late, early)
    assert result.stdout == f"0x1 {2 * MIB}\n" and "ignoring 2 reports" in result.stderr


# Suppressions and exit status


@pytest.mark.parametrize("pattern, matches", [
    ("checkout", True), ("^shop::*::add(int)$", True), ("^main$", True), ("library.c$", True),
    ("bin/library.so", True), ("restock", True), ("*", True), ("^library_*e$", True),
    ("^checkout", False), ("^mai$", False), ("Main", False), ("add*Basket", False),
    ("^main*n$", False),
])
def test_suppression_matches_function_file_or_module(sample, pattern, matches):
    rules = sample.folder / "lsan.supp"
    rules.write_text(f"\ufeff# Known.\r\n\r\nleak:unused\r\n  leak:{pattern} \r\n")
    result = report("-s", rules, "--depth", "1", "--fail-on", "lost", sample.path, check=False)
    assert result.status == (0 if matches else 1)
    assert re.search(rf"{'1.00 MiB' if matches else '0 B'} +0 B  leak:{re.escape(pattern)}\n",
                     result.stdout)


@pytest.mark.parametrize("line", ["race:foo", "leak:", "{"])
def test_bad_suppression_is_named_with_its_line(mixed, line):
    (mixed.parent / "rules").write_text(f"leak:a\n{line}\n")
    assert f'rules:2: "{line}" is not a suppression' in refusal("-s", mixed.parent / "rules", mixed)


@pytest.mark.parametrize("options, status", [
    ("", 0), ("--fail-on lost", 1), ("--fail-on growing", 1), ("--fail-on misuse", 1),
    ("--fail-on lost --tolerate 6M", 0), ("--fail-on lost --tolerate 5.9MiB", 1),
    ("--fail-on growing,lost --tolerate 6M", 1), ("--fail-on lost,growing --tolerate 64M", 0),
    ("--fail-on misuse --fail-on lost --tolerate 1G", 1),
])
def test_exit_status(mixed, options, status):
    result = report(*options.split(), mixed, check=False)
    assert result.status == status and "LOST" in result.stdout


def test_check_passes_only_if_something_looked_and_found_nothing(tmp_path):
    def check(content):
        path = save(tmp_path / "leaks.json", content)
        return report("--fail-on", "lost,growing,misuse", path, check=False)

    clean = check(document([site([[-1, 1]], reachable=MIB)]))
    assert clean.status == 0 and "No leaks were found." in clean.stdout
    unchecked = check(document([], cycles=0))
    assert unchecked.status == 2 and "No cycle had run" in unchecked.stdout
    assert "No leaks" not in unchecked.stdout
    assert check(document([], sample_interval=0)).status == 2
    assert "not whole: why (pid 41)." in check(document([], stack_problem="why")).stdout
    content = document([])
    content["totals"]["lost_bytes"] = 64
    unsampled = check(content)
    assert unsampled.status == 1 and "no lost block has a call stack" in unsampled.stdout


# Input


def journal(text):
    """With a line of another program between any two, and long lines cut as journald does."""
    lines = re.findall(r".{1,30}", text)
    return "".join(f"Jan 02 12:00:00 host shop[41]: {line}\n"
                   f'Jan 02 12:00:00 host cron[7]: "{{\n' for line in lines).encode()


SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "journald": journal,
    "among-output": lambda text: f"$ cat leaks.json\n{text}\nbye {{\n".encode(),
    "sorted-keys": lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    "new-field": lambda text: json.dumps(json.loads(text) | {"later": [{"a": "}"}]}).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_report_reads_the_same_however_it_was_saved(mixed, form):
    saved = mixed.with_name("saved")
    saved.write_bytes(SAVED_AS[form](mixed.read_text()))
    assert report(saved).stdout == report(mixed).stdout


@pytest.mark.parametrize("change, cause", [
    (lambda text: "", "is empty"),
    (lambda text: text[:12], "is cut short"),
    (lambda text: text[:len(text) // 2], "is cut short"),
    (lambda text: text[:-1], "is cut short"),
    (lambda text: text + text[:-1], "is cut short"),
    (lambda text: text[100:], "is a report without its beginning"),
    (lambda text: text.replace('"version": 1', '"version": 2'), "is a version 2 report"),
    (lambda text: text.replace('"totals"', '"sums"'), '"totals" is missing'),
    (lambda text: text.replace('"samples": 2', '"samples": -2'), '"samples" has an impossible'),
    (lambda text: text.replace("-1,", "7,"), "module 7, which is not listed"),
    (lambda text: text.replace('"pid": 41,', '"pid": 41'), "is a damaged report"),
    (lambda text: '{"name": "package", "version": 1}', "is not a gleaner report"),
    (lambda text: "gc 1 @0.1s 1%: 0+7.2+0.19 ms clock, 0+0/23/0+0.39 ms cpu\n", "is a trace"),
    (lambda text: '{"event":"cycle","number":1}\n', "is a trace"),
])
def test_bad_file_gets_its_cause(mixed, change, cause):
    bad = mixed.with_name("bad")
    bad.write_text(change(mixed.read_text()))
    message = refusal(mixed, bad)
    assert message.startswith(f"gleaner: {bad} ") and cause in message


def test_other_things_given_as_a_report(sample):
    assert "No such file" in refusal(sample.folder / "absent")
    assert "Is a directory" in refusal(sample.folder)
    assert "is a program" in refusal(sample.program)
    assert "standard input is empty" in refusal("-")
    for name in ["out.json", "out.html", "out.pb.gz"]:
        report(sample.path, "-o", sample.folder / name)
        assert "was written by `gleaner report`" in refusal(sample.folder / name)


@pytest.mark.parametrize("options, cause", [
    ("-f svg", "takes text|html|pprof|folded|json"), ("-o leaks.svg", "no format ends in .svg"),
    ("--top -1", "whole number"), ("--fail-on lost --tolerate lots", "takes a size"),
    ("--fail-on leaks", "takes lost|growing|misuse"), ("--sysroot absent", "absent"),
])
def test_bad_option_gets_its_cause(mixed, options, cause):
    assert cause in refusal(*options.split(), mixed)


# Output


@pytest.mark.parametrize("name, start", [
    ("a.HTML", b"<!DOCTYPE"), ("a.pb.gz", b"\x1f\x8b"), ("a.folded", b"0x90;"), ("a.json", b"{"),
    ("a.txt", b"/opt/shop"), ("a", b"/opt/shop"),
])
def test_format_follows_the_outputs_name(mixed, name, start):
    assert report(mixed, "-o", mixed.with_name(name)).stdout == ""
    assert mixed.with_name(name).read_bytes().startswith(start)


def test_output_never_replaces_an_input_or_another_report(mixed):
    content = mixed.read_bytes()
    packed, link, rules = (mixed.with_name(name) for name in ("packed", "link.json", "rules"))
    packed.write_bytes(gzip.compress(content))
    link.hardlink_to(packed)
    rules.write_text("leak:a\n")
    assert "overwrite the input" in refusal(packed, "-o", link)
    assert "overwrite the input" in refusal(packed, "-s", rules, "-o", rules)
    assert "overwrite the input" in shell('"$0" report - -o "$1" <"$1"', packed).stderr
    assert "overwrite the input" in shell('"$0" report "$1" >>"$1"', packed).stderr
    assert "which is a report" in refusal(packed, "-o", mixed)
    assert gzip.decompress(packed.read_bytes()) == content == mixed.read_bytes()


@pytest.mark.parametrize("script, cause", [
    ('"$0" report "$1" -o /dev/full', "No space left"),
    ('"$0" report "$1" >/dev/full', "No space left"),
    ('"$0" report "$1" -o absent/leaks.txt', "No such file"),
    ('ulimit -f 1; "$0" report "$1" -o leaks.html', "File too large"),
])
def test_failed_write_is_an_error(mixed, script, cause):
    result = shell(script, mixed)
    assert result.status == 2 and "cannot write" in result.stderr and cause in result.stderr


def test_profile_is_not_written_to_a_terminal(mixed):
    reader, terminal = pty.openpty()
    with open(reader), open(terminal):
        result = subprocess.run([GLEANER, "report", "-f", "pprof", mixed], stdout=terminal,
                                stderr=subprocess.PIPE, text=True, timeout=40)
    assert result.returncode == 2 and "not for a terminal" in result.stderr
