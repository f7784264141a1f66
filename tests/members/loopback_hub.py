"""A server on this machine that answers as huggingface.co does, and can misbehave."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34


class LoopbackHub(ThreadingHTTPServer):
    """Serves `repositories[NAME][FILE]` under any owner, while it is open as a context."""

    def __init__(self, repositories):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = repositories
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.hash = lambda content: hashlib.sha256(content).hexdigest()
        self.bytes_sent = 0
        self.serves_ranges = True
        self.drops_after = None  # The connection drops after this many bytes of each answer,
        self.fails_after = None  # and the hub is down once it has sent this many in all.
        self.n_busy_answers = 0
        self.n_wrong_answers = 0  # Of those that hold a large file's last byte.

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client may hang up once it has what it needs."""


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        _, _, name, _, revision, file = self.path.split("/")
        content = self.server.repositories.get(name, {}).get(file)
        headers = {"X-Repo-Commit": revision if len(revision) == len(COMMIT) else COMMIT}
        if content is None:
            return self.answer(404, headers | {"X-Error-Code": "EntryNotFound"})
        digest = self.server.hash(content)
        if file.endswith(".json"):
            return self.send_file(content, headers | {"ETag": digest})
        if self.path.startswith("/storage/"):
            return self.send_file(content, {})
        # A large file is kept in Xet, and plain requests for it are sent to a storage server.
        headers |= {
            "X-Linked-Etag": digest,
            "X-Linked-Size": len(content),
            "X-Xet-Hash": digest[::-1],
            "X-Xet-Refresh-Route": f"{self.server.endpoint}/token",
        }
        if self.command == "HEAD":
            return self.answer(200, headers)
        return self.answer(302, {"Location": f"/storage/{name}/resolve/{revision}/{file}"})

    do_GET = do_HEAD

    def send_file(self, content, headers):
        hub, status, start, last = self.server, 200, 0, len(content) - 1
        if hub.n_busy_answers:
            hub.n_busy_answers -= 1
            return self.answer(503, {})
        if hub.serves_ranges and "Range" in self.headers:
            status = 206
            start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        body = memoryview(content)[start : last + 1]
        if hub.n_wrong_answers and last == len(content) - 1 and not self.path.endswith(".json"):
            hub.n_wrong_answers -= 1
            body = bytes(body[:-1]) + bytes([body[-1] ^ 1])
        self.answer(status, headers, len(body))
        if self.command == "GET":
            body = body[: hub.drops_after]
            if hub.fails_after is not None:
                body = body[: max(hub.fails_after - hub.bytes_sent, 0)]
            hub.bytes_sent += len(body)
            self.wfile.write(body)
        return None

    def answer(self, status, headers, length=0):
        self.send_response(status)
        for header in {**headers, "Content-Length": length}.items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *arguments):
        pass
