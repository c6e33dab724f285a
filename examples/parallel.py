"""Run several programs at once, each in a sandbox of its own, and stream their output."""

import asyncio

from sandfarm import AsyncClient


async def square(client: AsyncClient, number: int) -> None:
    async with client.create("base", labels={"example": "parallel"}) as sandbox:
        program = f"print({number}, 'squared is', {number} ** 2)"
        await sandbox.run(["python3", "-c", program], timeout=60, on_stdout=lambda text: print(text, end=""))


async def main() -> None:
    async with AsyncClient() as client:
        await asyncio.gather(*(square(client, number) for number in range(1, 5)))


asyncio.run(main())
