"""Reads a leak report, with names for its frames."""

# needs: binutils

import json
import subprocess
from collections import defaultdict
from dataclasses import dataclass


@dataclass
class Site:
    frames: list  # Of (path, offset). The path is None outside any module.
    functions: list
    samples: int
    lost: dict
    reachable: dict


def function_names(path, offsets):
    # A frame is a return address, so the call lies just before it.
    listing = subprocess.run(
        ["addr2line", "-f", "-C", "-e", path], input="".join(f"{at - 1:x}\n" for at in offsets),
        capture_output=True, text=True, errors="replace", check=False).stdout
    return dict(zip(offsets, listing.splitlines()[::2]))


class Report:
    def __init__(self, path):
        self.fields = json.loads(path.read_bytes().decode())
        assert (self["format"], self["version"]) == ("gleaner-report", 1)
        paths = [module["path"] for module in self["modules"]] + [None]
        stacks = [[(paths[module], at) for module, at in site["frames"]] for site in self["sites"]]
        offsets = defaultdict(set)
        for module, at in (frame for stack in stacks for frame in stack if frame[0]):
            offsets[module].add(at)
        names = {module: function_names(module, sorted(each)) for module, each in offsets.items()}
        self.sites = [
            Site(stack, [names.get(module, {}).get(at, "??") for module, at in stack],
                 site["samples"], site["lost"], site["reachable"])
            for stack, site in zip(stacks, self["sites"])
        ]

    def __getitem__(self, name):
        return self.fields[name]

    def through(self, function):
        return [site for site in self.sites if function in site.functions]

    def lost(self, function, field="bytes"):
        return sum(site.lost[field] for site in self.through(function))
