"""What an agent, or another client, makes of a room."""

from tests.peers.current_client import Room


async def only_room(agent):
    [room] = await agent.rooms()
    return room


async def inbox(agent):
    await agent.idle()
    with agent.unread() as messages:
        return [message.text for message in messages]


async def texts(room):
    posts = await (room.posts() if isinstance(room, Room) else room.history())
    return [post.text for post in posts]
