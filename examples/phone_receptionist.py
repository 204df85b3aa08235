"""A phone receptionist that takes messages and puts callers through. See docs/calls.md.

It serves the webhook on PORT, and reads OPENAI_WEBHOOK_SECRET and STAFF_URI.
"""

import asyncio
import os
from pipes import BASE_URL, caption

from aiohttp import web
from openai import APIError, AsyncOpenAI, InvalidWebhookSignatureError
from openai.types.realtime import RealtimeToolsConfigParam

INSTRUCTIONS = "You answer the phone at a dental practice, which is open from 9 to 5."
TOOLS: RealtimeToolsConfigParam = [
    {
        "type": "function",
        "name": "take_message",
        "description": "Leaves a message for the staff.",
        "parameters": {
            "type": "object",
            "properties": {"message": {"type": "string"}},
            "required": ["message"],
        },
    },
    {
        "type": "function",
        "name": "transfer_call",
        "description": "Transfers the caller to a person.",
        "parameters": {"type": "object", "properties": {}},
    },
]

client = AsyncOpenAI(base_url=BASE_URL, api_key=os.getenv("OPENAI_API_KEY", "unused"))
calls_in_progress: set[asyncio.Task[None]] = set()


async def run_tool(call_id: str, name: str, arguments: str) -> str:
    caption("Tool", f"{name} {arguments}")
    if name == "take_message":
        return "The staff have the message."
    try:
        await client.realtime.calls.refer(call_id, target_uri=os.environ["STAFF_URI"])
    except APIError:
        return "Nobody can take the call. Offer to take a message."
    return "The caller is being transferred."


async def attend(call_id: str) -> None:
    calls = client.realtime.calls
    await calls.accept(call_id, type="realtime", instructions=INSTRUCTIONS, tools=TOOLS)
    answered_tool = False
    async with client.realtime.connect(call_id=call_id) as sideband:
        async for event in sideband:
            match event.type:
                case "response.function_call_arguments.done":
                    output = await run_tool(call_id, event.name, event.arguments)
                    await sideband.conversation.item.create(
                        item={
                            "type": "function_call_output",
                            "call_id": event.call_id,
                            "output": output,
                        }
                    )
                    answered_tool = True
                case "response.done" if answered_tool:
                    answered_tool = False
                    await sideband.response.create()
                case "input_audio_buffer.dtmf_event_received" if event.event == "0":
                    await run_tool(call_id, "transfer_call", "{}")
                case "conversation.item.input_audio_transcription.completed":
                    caption("Caller", event.transcript)
                case "response.output_audio_transcript.done":
                    caption("Assistant", event.transcript)
                case "error":
                    caption("Error", event.error.message)


async def on_webhook(request: web.Request) -> web.Response:
    try:
        event = client.webhooks.unwrap(await request.read(), request.headers)
    except (InvalidWebhookSignatureError, ValueError):
        return web.Response(status=400)
    if event.type == "realtime.call.incoming":
        call = asyncio.create_task(attend(event.data.call_id))
        calls_in_progress.add(call)
        call.add_done_callback(calls_in_progress.discard)
    return web.Response()


app = web.Application()
app.router.add_post("/", on_webhook)
web.run_app(app, host="127.0.0.1", port=int(os.getenv("PORT", "8080")))
