"""From logits: the log-probabilities of given tokens, and the nucleus that top-p samples from."""

import numpy as np

from tensorwire import Client, ops, pipeline


@pipeline
def nucleus(logits, tokens, *, top_p=0.9):
    log_probs = ops.log_softmax(logits)  # (B, vocabulary)
    order = np.argsort(-log_probs)
    probs = np.exp(ops.batch_take(log_probs, order))
    kept = probs.cumsum(axis=1) - probs < top_p  # Until the likelier ones add up to top_p.
    return {
        "log_probs": ops.batch_take(log_probs, tokens),
        "nucleus": ops.compress(order, kept),  # (B, ragged)
        "probs": ops.compress(probs, kept),
    }


if __name__ == "__main__":
    logits = np.random.default_rng(0).normal(scale=5, size=(2, 32_000)).astype(np.float32)
    print(Client().run(nucleus, logits=logits, tokens=[17, 4242]))
