"""Makes `import torch` give minitorch_backends, wherever this file is on the path."""

from minitorch_backends.compat import alias

if __name__ == "torch":
    alias.install()
