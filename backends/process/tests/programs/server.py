"""Counts visits in a file, and answers each line with the count and a random token."""

import asyncio
import os
import secrets
from pathlib import Path

COUNT = Path("/visits")


def add_visit() -> int:
    """Replace the count so that it outlasts a power cut."""
    count = int(COUNT.read_text()) + 1 if COUNT.exists() else 1
    with open("/visits.new", "w") as file:
        file.write(str(count))
        file.flush()
        os.fsync(file.fileno())
    os.replace("/visits.new", COUNT)
    directory = os.open("/", os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)
    return count


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await reader.readline()
    count = await asyncio.to_thread(add_visit)
    await asyncio.sleep(10)
    writer.write(f"{count} {secrets.token_hex(8)} {hash('salted')}\n".encode())
    await writer.drain()
    writer.close()


async def main() -> None:
    server = await asyncio.start_server(answer, port=8000)
    await server.serve_forever()


asyncio.run(main())
