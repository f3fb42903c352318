"""Fails in the way that its argument names."""
import argparse
import importlib
import multiprocessing
import socket
import subprocess
import sys


def fetch() -> None:
    socket.create_connection(("127.0.0.1", 1))


def lookup(key: str) -> int:
    row: dict[str, int] = {}
    return row[key]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("way")
    way = parser.parse_args().way
    if way == "chain":
        try:
            fetch()
        except OSError as error:
            raise RuntimeError("settings could not be loaded") from error
    elif way == "child":
        subprocess.run([sys.executable, __file__, "lookup"], check=True)
    elif way == "pool":
        with multiprocessing.Pool(1) as pool:
            pool.map(lookup, ["customer"])
    elif way == "import":
        importlib.import_module("absent")
    lookup("customer")


if __name__ == "__main__":
    main()
