"""A Flask server that does one forward pass a request: python benchmarks/flask_peer.py MODEL THREADS"""

import logging
import sys

import torch
from flask import Flask, request
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from werkzeug.serving import BaseWSGIServer, make_server

from bertforge.common.devices import keep_freed_memory


def main() -> None:
    name, threads = sys.argv[1:]
    keep_freed_memory()
    torch.set_num_threads(int(threads))
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSequenceClassification.from_pretrained(name)
    app = Flask(__name__)

    @app.post("/predict")
    def predict() -> dict:
        with torch.inference_mode():
            fractions = model(**tokenizer(request.json["text"], return_tensors="pt")).logits[0].softmax(dim=0)
        return {"label": model.config.id2label[int(fractions.argmax())], "confidence": float(fractions.max())}

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    BaseWSGIServer.request_queue_size = 2_048
    # One request at a time on all cores, or as `flask run` does, a thread for each.
    server = make_server("127.0.0.1", 0, app, threaded=int(threads) == 1)
    print(f"Listening on http://127.0.0.1:{server.port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
