/** RocketMQ 5's Node.js client with its default settings, doing as a test tells it. */

import { createInterface } from "node:readline";
import * as mq from "rocketmq-client-nodejs";
import { FilterType, TransactionResolution } from "rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb";

type Values = Record<string, string>;

// The machine may be busy with other tests.
const sessionCredentials = { accessKey: "key", accessSecret: process.env.SECRET ?? "-" };
const settings = { endpoints: process.env.NAMESRV_ADDR ?? "", namespace: "", requestTimeout: 20_000, sessionCredentials };
const held = new Map<string, mq.MessageView>();
let producer: mq.Producer;
let push: mq.PushConsumer;
let simple: mq.SimpleConsumer;

function say(word: string, values: Values): void {
  console.log(`> ${word} ${new URLSearchParams(values).toString()}`);
}

function report(word: string, message: mq.MessageView): string {
  const body = message.body.toString();
  say(word, {
    topic: message.topic,
    id: message.messageId,
    body,
    tag: message.tag ?? "",
    keys: [...message.keys].sort().join(" "),
    order: message.messageGroup ?? "",
    attempt: String(message.deliveryAttempt),
    at: String(Date.now()),
    ...Object.fromEntries([...message.properties].map(([name, value]) => [`p.${name}`, value])),
  });
  return body;
}

async function check(message: mq.MessageView): Promise<TransactionResolution> {
  report("checked", message);
  return message.properties.get("check") === "commit" ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK;
}

/** The property "fail" is how many attempts fail. */
async function consume(message: mq.MessageView): Promise<mq.ConsumeResult> {
  report("got", message);
  const succeeds = (message.deliveryAttempt ?? 0) > Number(message.properties.get("fail") ?? 0);
  return succeeds ? mq.ConsumeResult.SUCCESS : mq.ConsumeResult.FAILURE;
}

function interest(command: Values): mq.SimpleConsumerOptions {
  const filter = command.sql
    ? new mq.FilterExpression(command.sql, FilterType.SQL)
    : new mq.FilterExpression(command.filter ?? "*");
  return { ...settings, consumerGroup: command.group, subscriptions: new Map([[command.topic, filter]]) };
}

async function send(command: Values): Promise<mq.SendReceipt> {
  const properties = Object.entries(command).filter(([name]) => name.startsWith("p."));
  const message: mq.MessageOptions = {
    topic: command.topic,
    body: Buffer.from(command.body.repeat(Number(command.repeat ?? 1))),
    tag: command.tag,
    keys: command.keys?.split(" "),
    messageGroup: command.order,
    deliveryTimestamp: command.due ? new Date(Number(command.due)) : undefined,
    properties: new Map(properties.map(([name, value]) => [name.slice(2), value])),
  };
  const transaction = command.local ? producer.beginTransaction() : undefined;
  const sent = await producer.send(message, transaction);
  if (command.local === "commit" || command.local === "rollback") {
    await transaction?.[command.local]();
  }
  return sent;
}

async function obey(word: string, command: Values): Promise<Values | void> {
  const [term, message] = [Number(command.term ?? 30_000), held.get(command.body) as mq.MessageView];
  switch (word) {
    case "produce":
      producer = new mq.Producer({ ...settings, checker: { check } });
      return producer.startup();
    case "send": {
      const sent = await send(command);
      return { id: sent.messageId, handle: sent.recallHandle };
    }
    case "recall":
      return { id: (await producer.recallMessage(command.topic, command.handle)).messageId };
    case "consume":
      push = new mq.PushConsumer({ ...interest(command), messageListener: { consume } });
      return push.startup();
    case "stop":
      return push.shutdown();
    case "simple":
      simple = new mq.SimpleConsumer({ ...interest(command), awaitDuration: 1000 });
      return simple.startup();
    case "receive":
      return (await simple.receive(16, term)).forEach((own) => held.set(report("got", own), own));
    case "ack":
      return simple.ack(message);
    case "extend":
      return simple.changeInvisibleDuration(message, term);
    default:
      throw new Error(word);
  }
}

async function main(): Promise<void> {
  for await (const line of createInterface({ input: process.stdin })) {
    const [word, query] = line.split(" ");
    try {
      say("ok", (await obey(word, Object.fromEntries(new URLSearchParams(query)))) ?? {});
    } catch (failure) {
      say("error", { text: String(failure) });
    }
  }
  process.exit(0);
}

void main();
