"""The GPU worker's entry point. It ends when the server closes their socket."""

import sys
from contextlib import suppress
from importlib.util import find_spec

from .channel import Channel


def _device() -> dict[str, str]:
    """The device's name, or why there is none. Only this loads, so the answer is quick."""
    advice = "install tensorwire with its extra gpu"
    if not find_spec("numba_cuda"):
        return {"missing": f"numba-cuda is not installed; {advice}"}
    from ....kernels.cuda_probe import device_name

    try:
        name = device_name()
    except Exception as cause:  # The driver's errors have no common base.
        return {"missing": f"no GPU was found: {' '.join(str(cause).split()).rstrip(': ')}"}
    if name == "cuda" and not find_spec("cupy"):
        return {"missing": f"CuPy is not installed; {advice}"}
    return {"device": name}


def main(descriptor: int) -> None:
    channel = Channel(descriptor)
    with suppress(EOFError, ConnectionError):
        channel.send(_device())
        setup, _ = channel.receive()

        from .worker_loop import serve

        serve(channel, **setup)


if __name__ == "__main__":
    main(int(sys.argv[1]))
