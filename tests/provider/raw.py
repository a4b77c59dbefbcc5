"""Answers that write to the socket themselves, for `Provider.rule` to return."""

import json

from websockets.frames import Opcode
from websockets.protocol import State
from websockets.server import ServerProtocol
from websockets.utils import accept_key


def hang_up(handler):
    handler.close_connection = True


def cut_short(text):
    """Make an answer that promises more than `text`, and hangs up after it."""

    def answer(handler):
        handler.send_response(200)
        handler.send_header("content-length", str(len(text) + 50))
        handler.end_headers()
        handler.wfile.write(text.encode())
        hang_up(handler)

    return answer


def over_websocket(events_for):
    """Make an answer that accepts a WebSocket, and sends `events_for(message)` for each JSON message on it."""

    def answer(handler):
        handler.send_response(101)
        handler.send_header("connection", "Upgrade")
        handler.send_header("upgrade", "websocket")
        handler.send_header("sec-websocket-accept", accept_key(handler.headers["sec-websocket-key"]))
        handler.end_headers()
        protocol = ServerProtocol(state=State.OPEN, max_size=None)
        while protocol.state is State.OPEN and (received := handler.rfile.read1()):
            protocol.receive_data(received)
            messages = [json.loads(frame.data) for frame in protocol.events_received() if frame.opcode is Opcode.TEXT]
            for message in messages:
                for event in events_for(message):
                    protocol.send_text(json.dumps(event).encode())
            handler.wfile.write(b"".join(protocol.data_to_send()))
        hang_up(handler)

    return answer
