"""Starts the chat server, whose path is the argument, and uses it through Python's websockets."""

import asyncio
import signal
import ssl
import subprocess
import sys
import tempfile
from datetime import datetime

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

# Enough for each core to get some.
CLIENTS = 40


async def rooms_span_cores_and_stay_apart(red, blue):
    for number, client in enumerate(red):
        await client.send(f"red {number}")
        heard = [await member.recv() for member in red]
        assert heard == [f"red {number}"] * len(red), heard
    await blue[0].send("blue")
    assert [await member.recv() for member in blue] == ["blue"] * len(blue)


async def messages_in_one_tls_record_are_all_read(red):
    # Text frames of one byte, with a mask of zeros.
    red[0].transport.write(b"".join(b"\x81\x81\0\0\0\0%d" % i for i in range(10)))
    for member in red:
        assert "".join([await member.recv() for _ in range(10)]) == "0123456789"


async def a_command_runs_a_child(client):
    await client.send("/date")
    assert datetime.fromisoformat(await client.recv()).year >= 2025


async def closes_with(client, code):
    try:
        raise AssertionError(f"unexpected: {await client.recv()}")
    except ConnectionClosed as closed:
        assert (closed.rcvd and closed.rcvd.code) == code, closed


async def bad_clients_harm_nobody(join, port):
    _, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"no TLS\r\n")
    writer.close()
    greedy = await join("red")
    await greedy.send("x" * 70_000)
    await closes_with(greedy, None)


async def drive(server, certificate):
    port = int(server.stdout.readline().rsplit(":", 1)[1])
    context = ssl.create_default_context(cafile=certificate)

    def join(room):
        return connect(f"wss://127.0.0.1:{port}/{room}", ssl=context, proxy=None, open_timeout=60)

    red = [await join("red") for _ in range(CLIENTS)]
    blue = [await join("blue") for _ in range(3)]
    await bad_clients_harm_nobody(join, port)
    await rooms_span_cores_and_stay_apart(red, blue)
    await messages_in_one_tls_record_are_all_read(red)
    await a_command_runs_a_child(blue[1])
    await blue.pop().close()

    server.send_signal(signal.SIGTERM)
    for client in red + blue:
        await closes_with(client, 1001)
    assert await asyncio.to_thread(server.wait, 60) == 0
    return len(red + blue)


def main():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        certificate, key = f"{folder}/certificate.pem", f"{folder}/key.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=chat"
        files = ["-out", certificate, "-keyout", key, "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
        command = [sys.argv[1], "127.0.0.1:0", certificate, key]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as server:
            try:
                closed = asyncio.run(asyncio.wait_for(drive(server, certificate), 120))
            finally:
                server.kill()
        log.seek(0)
        said = log.read()
    # Tasks that shared a span would show two.
    joins = [line for line in said.splitlines() if " joined " in line]
    assert len(joins) == closed + 2 and all(line.count("client{") == 1 for line in joins), said
    assert "drained cancelled=0" in said, said
    print(f"{closed} clients each got a Close frame")


main()
