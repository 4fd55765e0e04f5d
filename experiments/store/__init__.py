"""Run folders: results are written once, under a key of what determines them.

`keys` defines that key, and `provenance` makes a cell's entry. `contents` reads a folder, and
`folder` adds to it. `resuming` finds what a command has left to do. `staleness` and
`edited_functions` tell which results are out of date. Only `migration` knows earlier releases.
"""
