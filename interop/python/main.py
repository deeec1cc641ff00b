"""RocketMQ 5's Python client with its default settings, doing as a test tells it."""

import os
import sys
import time
from urllib.parse import parse_qsl, urlencode

import rocketmq
from rocketmq.grpc_protocol import FilterType

Values = dict[str, str]

# The machine may be busy with other tests.
SETTINGS = rocketmq.ClientConfiguration(
    os.environ["NAMESRV_ADDR"],
    rocketmq.Credentials("key", os.environ.get("SECRET", "-")),
    request_timeout=20,
)


def say(word: str, values: Values) -> None:
    os.write(1, f"> {word} {urlencode(values)}\n".encode())


def report(word: str, message: rocketmq.Message) -> str:
    body: str = message.body.decode()
    values = {
        "topic": message.topic,
        "id": message.message_id,
        "body": body,
        "tag": message.tag or "",
        "keys": " ".join(sorted(message.keys)),
        "order": message.message_group or "",
        "attempt": str(message.delivery_attempt),
        "at": str(time.time_ns() // 1_000_000),
    }
    say(word, values | {f"p.{name}": own for name, own in message.properties.items()})
    return body


class Checker(rocketmq.TransactionChecker):
    def check(self, message: rocketmq.Message) -> int:
        report("checked", message)
        commits = message.properties.get("check") == "commit"
        return int(rocketmq.TransactionResolution.Value("COMMIT" if commits else "ROLLBACK"))


class Listener(rocketmq.MessageListener):
    """The property "fail" is how many attempts fail."""

    def consume(self, message: rocketmq.Message) -> rocketmq.ConsumeResult:
        report("got", message)
        if message.delivery_attempt > int(message.properties.get("fail", "0")):
            return rocketmq.ConsumeResult.SUCCESS
        return rocketmq.ConsumeResult.FAILURE


def interest(command: Values) -> dict[str, rocketmq.FilterExpression]:
    if "sql" in command:
        return {command["topic"]: rocketmq.FilterExpression(command["sql"], FilterType.SQL)}
    return {command["topic"]: rocketmq.FilterExpression(command.get("filter", "*"))}


def compose(command: Values) -> rocketmq.Message:
    message = rocketmq.Message()
    message.topic = command["topic"]
    message.body = command["body"].encode() * int(command.get("repeat", "1"))
    for name, value in command.items():
        match name:
            case "tag":
                message.tag = value
            case "keys":
                message.keys.update(value.split())
            case "order":
                message.message_group = value
            case "due":
                message.delivery_timestamp = int(value) // 1000
            case _ if name.startswith("p."):
                message.add_property(name[2:], value)
    return message


class Program:
    def __init__(self) -> None:
        self.held: dict[str, rocketmq.Message] = {}

    def obey(self, word: str, command: Values) -> Values:
        term = int(command.get("term", "30000")) // 1000
        match word:
            case "produce":
                self.producer = rocketmq.Producer(SETTINGS, checker=Checker())
                self.producer.startup()
            case "send":
                sent = self.send(command)
                return {"id": sent.message_id, "handle": sent.recall_handle or ""}
            case "recall":
                self.producer.recall_message(command["topic"], command["handle"])
            case "consume":
                self.push = rocketmq.PushConsumer(
                    SETTINGS, command["group"], Listener(), interest(command)
                )
                self.push.startup()
            case "stop":
                self.push.shutdown()
            case "simple":
                self.simple = rocketmq.SimpleConsumer(
                    SETTINGS, command["group"], interest(command), await_duration=1
                )
                self.simple.startup()
            case "receive":
                for message in self.simple.receive(16, term) or []:
                    self.held[report("got", message)] = message
            case "ack":
                self.simple.ack(self.held[command["body"]])
            case "extend":
                self.simple.change_invisible_duration(self.held[command["body"]], term)
            case _:
                raise ValueError(word)
        return {}

    def send(self, command: Values) -> rocketmq.SendReceipt:
        if "local" not in command:
            return self.producer.send(compose(command))
        transaction = self.producer.begin_transaction()
        sent = self.producer.send(compose(command), transaction)
        if command["local"] == "commit":
            transaction.commit()
        elif command["local"] == "rollback":
            transaction.rollback()
        return sent


def main() -> None:
    program = Program()
    for line in sys.stdin:
        word, _, query = line.rstrip("\n").partition(" ")
        try:
            say("ok", program.obey(word, dict(parse_qsl(query))))
        except Exception as failure:  # noqa: BLE001 - the test decides what it means
            say("error", {"text": f"{type(failure).__name__} {failure}"})
    os._exit(0)


main()
