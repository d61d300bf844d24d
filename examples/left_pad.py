"""A batch of prompts for a decoder: padded on the left, cut to their ends, with the mask."""

from tensorwire import Client, Ragged


def left_pad(tw: Client, prompts: list[list[int]], length: int, pad_token: int):
    batch = Ragged.from_rows(prompts, "int32")
    return tw.unpack(batch, length=length, side="left", keep="last", padding_value=pad_token)


if __name__ == "__main__":
    print(*left_pad(Client(), [[15496, 11, 995, 0], [40], []], length=3, pad_token=50256), sep="\n")
