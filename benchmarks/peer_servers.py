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


def to_batch(x: np.ndarray) -> tuple[pa.RecordBatch, bytes]:
    return pa.record_batch([pa.array(x.reshape(-1))], ["x"]), json.dumps(x.shape).encode()


def from_chunk(chunk: flight.FlightStreamChunk) -> np.ndarray:
    return chunk.data.column(0).to_numpy().reshape(json.loads(chunk.app_metadata.to_pybytes()))


class FlightServer(flight.FlightServerBase):
    def do_exchange(self, context, descriptor, reader, writer):
        batch, shape = to_batch(
            FUNCTIONS[descriptor.command.decode()](from_chunk(reader.read_chunk()))
        )
        writer.begin(batch.schema)
        writer.write_with_metadata(batch, shape)


def flight_call(client: flight.FlightClient, op: str, x: np.ndarray) -> np.ndarray:
    writer, reader = client.do_exchange(flight.FlightDescriptor.for_command(op))
    with writer:
        batch, shape = to_batch(x)
        writer.begin(batch.schema)
        writer.write_with_metadata(batch, shape)
        writer.done_writing()
        return from_chunk(reader.read_chunk())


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
