import email
import email.policy
import socketserver
import threading

import pytest


class SmtpSession(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 test\r\n")
        recipients = []
        for line in self.rfile:
            verb = line[:4].upper()
            if verb == b"RCPT":
                recipients.append(line.decode().partition("<")[2].partition(">")[0])
            elif verb == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                content = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.mail.append((recipients, email.message_from_bytes(content, policy=email.policy.default)))
            self.wfile.write(b"221 bye\r\n" if verb == b"QUIT" else b"250 ok\r\n")


@pytest.fixture(scope="module")
def smtp():
    with socketserver.TCPServer(("127.0.0.1", 0), SmtpSession) as server:
        server.mail = []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()
