# The programs that tests/test_leak_sites.py runs.
