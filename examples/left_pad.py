"""A batch of prompts for a decoder: padded on the left, cut to their ends, with the mask."""

from tensorwire import Client, ops, pipeline


@pipeline
def left_pad(prompts, *, length, pad_token):
    return ops.unpack(prompts, length=length, side="left", keep="last", padding_value=pad_token)


if __name__ == "__main__":
    print(
        Client().run(left_pad, prompts=[[15496, 11, 995, 0], [40], []], length=3, pad_token=50256)
    )
