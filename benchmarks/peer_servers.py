"""The servers to beat, each with plain NumPy behind it. Run as `peer_servers.py KIND PORT`."""

import io
import json
import sys

import numpy as np
import pyarrow as pa
import uvicorn
from fastapi import FastAPI, Request, Response
from pyarrow import flight

FUNCTIONS = {"argmax": lambda x: x.argmax(-1), "reshape": lambda x: x.reshape(-1)}


def send(writer, x: np.ndarray, piece_rows: int) -> None:
    """A message for each so many rows of x."""
    for start in range(0, len(x), piece_rows):
        piece = x[start : start + piece_rows]
        batch = pa.record_batch([pa.array(piece.reshape(-1))], ["x"])
        if not start:
            writer.begin(batch.schema)
        writer.write_with_metadata(batch, json.dumps(piece.shape).encode())


def pieces(reader) -> list[np.ndarray]:
    return [
        chunk.data.column(0).to_numpy().reshape(json.loads(chunk.app_metadata.to_pybytes()))
        for chunk in reader
    ]


class FlightServer(flight.FlightServerBase):
    def do_exchange(self, context, descriptor, reader, writer):
        """Both functions work row by row, so pieces need not be joined here."""
        results = list(map(FUNCTIONS[descriptor.command.decode()], pieces(reader)))
        writer.begin(pa.schema({"x": pa.from_numpy_dtype(results[0].dtype)}))
        for result in results:
            batch = pa.record_batch([pa.array(result)], ["x"])
            writer.write_with_metadata(batch, json.dumps(result.shape).encode())


def flight_call(client: flight.FlightClient, op: str, x: np.ndarray, piece_rows: int) -> np.ndarray:
    writer, reader = client.do_exchange(flight.FlightDescriptor.for_command(op))
    with writer:
        send(writer, x, piece_rows)
        writer.done_writing()
        results = pieces(reader)
    return results[0] if len(results) == 1 else np.concatenate(results)


app = FastAPI()


@app.post("/v1/ops/argmax")
async def argmax(request: Request, axis: int | None = None) -> Response:
    """A route as it is usually written, on uvicorn's defaults."""
    reply = io.BytesIO()
    np.save(reply, np.load(io.BytesIO(await request.body())).argmax(axis))
    return Response(reply.getvalue(), media_type="application/x-npy")


if __name__ == "__main__":
    kind, port = sys.argv[1], int(sys.argv[2])
    if kind == "flight":
        FlightServer(f"grpc://127.0.0.1:{port}").serve()
    else:
        uvicorn.run(app, host="127.0.0.1", port=port)
