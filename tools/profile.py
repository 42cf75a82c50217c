"""The same as `mmext profile`."""

import sys

if __name__ == "__main__":
    from mmext.cli import main

    sys.exit(main(["profile", *sys.argv[1:]]))
elif __name__ == "profile":
    # A script's folder comes first on sys.path, so cProfile, which torch imports, finds this file in place of
    # the standard library's module of the same name. Hand over to that one.
    import importlib.util
    import sysconfig

    spec = importlib.util.spec_from_file_location(__name__, f"{sysconfig.get_path('stdlib')}/profile.py")
    assert spec and spec.loader
    sys.modules[__name__] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[__name__])
