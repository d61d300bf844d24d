"""From logits: the log-probabilities of given tokens, and the nucleus that top-p samples from."""

import numpy as np

from tensorwire import Client, Pipeline


def nucleus(tw: Client, logits: np.ndarray, tokens: np.ndarray, top_p: float):
    p = Pipeline()
    log_probs = p.log_softmax(p.input("logits"))  # (B, vocabulary)
    p.output(log_probs=p.batch_take(log_probs, p.input("tokens")))

    order = p.argsort(log_probs, descending=True)
    probs = p.exp(p.batch_take(log_probs, order))
    kept = p.cumsum(probs) - probs < p.param("top_p")  # Until the likelier ones add up to top_p.
    p.output(nucleus=order[kept], probs=probs[kept])  # (B, ragged)

    return tw.run(p, {"top_p": top_p}, logits=logits, tokens=tokens)


if __name__ == "__main__":
    logits = np.random.default_rng(0).normal(scale=5, size=(2, 32_000)).astype(np.float32)
    print(nucleus(Client(), logits, np.array([17, 4242]), top_p=0.9))
