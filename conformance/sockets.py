"""Clients that use a connection in ways that an HTTP library does not: they idle, stall, half-close or read slowly."""

import json
import socket
from http.client import HTTPResponse

FORM_START = b'--edge\r\nContent-Disposition: form-data; name="file"\r\n\r\nRIFF'


def connect(url: str, receive_buffer: int | None = None) -> socket.socket:
    """A connection on which nothing has been sent. A small `receive_buffer` leaves an unread reply with the server."""
    host, port = url.removeprefix("http://").split(":")
    connection = socket.socket()
    if receive_buffer:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    connection.settimeout(600)
    connection.connect((host, int(port)))
    return connection


def head(path: str, length: int, content_type: str = "application/json") -> bytes:
    """The request line and headers of a POST."""
    headers = f"Host: localhost\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n".encode()


def post(connection: socket.socket, path: str, body: object) -> socket.socket:
    """Sends a whole request, and leaves its answer unread."""
    data = json.dumps(body).encode()
    connection.sendall(head(path, len(data)) + data)
    return connection


def response(connection: socket.socket) -> HTTPResponse:
    """The answer on a connection, of which only the headers have been read."""
    answer = HTTPResponse(connection)
    answer.begin()
    return answer


def stalled_uploads(url: str, count: int) -> list[socket.socket]:
    """That many recordings and as many JSON bodies, which are announced as 16 MB and stop after their start."""
    starts = [
        head("/v1/audio/transcriptions", 16_000_000, "multipart/form-data; boundary=edge") + FORM_START,
        head("/v1/completions", 16_000_000) + b'{"prompt": "' + b"a" * 100_000,
    ]
    connections = []
    for start in starts * count:
        connections.append(connect(url))
        connections[-1].sendall(start)
    return connections


def large_bodies(size: int = 16_000_000) -> list[tuple[str, bytes]]:
    """Paths, each with a legal body of about `size` bytes that is costly to read. Its prompt fits no context."""
    ids = b'{"prompt": [' + b"1," * (size // 2) + b"1]}"
    chats = [{"messages": [{"role": "user", "content": word * (size // len(word))}]} for word in ("a", "river ")]
    return [
        ("/v1/completions", ids),
        ("/completion", ids),
        ("/v1/chat/completions", json.dumps(chats[0]).encode()),
        ("/v1/messages", json.dumps({**chats[1], "max_tokens": 1}).encode()),
    ]
