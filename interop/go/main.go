// Apache's Go client, doing as a test tells it. It speaks the lines of interop/java/common/Line.java.
package main

import (
	"bufio"
	"context"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

type agent struct {
	servers      primitive.NamesrvAddr
	plain        rocketmq.Producer
	transactions rocketmq.TransactionProducer
	consumers    map[string]rocketmq.PushConsumer
}

func main() {
	rlog.SetLogLevel("fatal")
	a := agent{servers: []string{os.Getenv("NAMESRV_ADDR")}, consumers: map[string]rocketmq.PushConsumer{}}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		word, query, _ := strings.Cut(input.Text(), " ")
		command, _ := url.ParseQuery(query)
		if answer, err := a.obey(word, command); err != nil {
			say("error", url.Values{"text": {err.Error()}})
		} else {
			say("ok", answer)
		}
	}
}

func (a *agent) obey(word string, command url.Values) (url.Values, error) {
	switch word {
	case "produce":
		return nil, a.produce(command.Get("group"))
	case "send":
		return a.send(command)
	case "consume":
		return nil, a.consume(command)
	case "stop":
		return nil, a.consumers[command.Get("name")].Shutdown()
	}
	return nil, fmt.Errorf("there is no command %s", word)
}

func (a *agent) produce(group string) (err error) {
	options := func(name string) []producer.Option {
		return []producer.Option{producer.WithNameServer(a.servers), producer.WithCredentials(credentials()), producer.WithGroupName(name),
			producer.WithInstanceName(name), producer.WithSendMsgTimeout(20 * time.Second),
			producer.WithQueueSelector(selector{producer.NewRoundRobinQueueSelector()})}
	}
	if a.plain, err = rocketmq.NewProducer(options(group + "_plain")...); err != nil {
		return err
	}
	if a.transactions, err = rocketmq.NewTransactionProducer(a, options(group)...); err != nil {
		return err
	}
	if err = a.plain.Start(); err != nil {
		return err
	}
	return a.transactions.Start()
}

// A selector takes the queue that a message's property "queue" names, if it has one.
type selector struct{ otherwise producer.QueueSelector }

func (s selector) Select(message *primitive.Message, all []*primitive.MessageQueue, last string) *primitive.MessageQueue {
	if queue, err := strconv.Atoi(message.GetProperty("queue")); err == nil {
		return all[queue]
	}
	return s.otherwise.Select(message, all, last)
}

func (a *agent) send(command url.Values) (url.Values, error) {
	ctx, message := context.Background(), compose(command, command.Get("body"))
	switch command.Get("mode") {
	case "oneway":
		return nil, a.plain.SendOneWay(ctx, message)
	case "async":
		var result *primitive.SendResult
		done := make(chan error, 1)
		report := func(_ context.Context, sent *primitive.SendResult, err error) { result = sent; done <- err }
		if err := a.plain.SendAsync(ctx, report, message); err != nil {
			return nil, err
		}
		err := <-done
		return describeSent(result, err)
	case "batch":
		var batch []*primitive.Message
		for _, body := range strings.Split(command.Get("body"), ",") {
			batch = append(batch, compose(command, body))
		}
		return describeSent(a.plain.SendSync(ctx, batch...))
	case "transaction":
		_, err := a.transactions.SendMessageInTransaction(ctx, message)
		return nil, err
	}
	return describeSent(a.plain.SendSync(ctx, message))
}

func (a *agent) consume(command url.Values) error {
	name := command.Get("group")
	if command.Has("name") {
		name = command.Get("name")
	}
	options := []consumer.Option{consumer.WithNameServer(a.servers), consumer.WithCredentials(credentials()), consumer.WithGroupName(command.Get("group")),
		consumer.WithInstance(name), consumer.WithConsumerOrder(command.Has("orderly")),
		consumer.WithMaxReconsumeTimes(int32(number(command.Get("max"), -1))),
		consumer.WithSuspendCurrentQueueTimeMillis(20 * time.Millisecond)}
	if command.Has("broadcast") {
		options = append(options, consumer.WithConsumerModel(consumer.BroadCasting))
	}
	if command.Get("from") == "FIRST_OFFSET" {
		options = append(options, consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	}
	filter := consumer.MessageSelector{Type: consumer.TAG, Expression: command.Get("filter")}
	if command.Has("sql") {
		filter = consumer.MessageSelector{Type: consumer.SQL92, Expression: command.Get("sql")}
	}
	handle := func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		line := describe(messages[0])
		line.Set("name", name)
		say("got", line)
		if int(messages[0].ReconsumeTimes) >= number(messages[0].GetProperty("fail"), 0) || command.Has("forgiving") {
			return consumer.ConsumeSuccess, nil
		} else if command.Has("orderly") {
			return consumer.SuspendCurrentQueueAMoment, nil
		}
		return consumer.ConsumeRetryLater, nil
	}
	push, err := rocketmq.NewPushConsumer(options...)
	if err != nil {
		return err
	}
	if err = push.Subscribe(command.Get("topic"), filter, handle); err != nil {
		return err
	}
	a.consumers[name] = push
	return push.Start()
}

var states = map[string]primitive.LocalTransactionState{
	"COMMIT_MESSAGE":   primitive.CommitMessageState,
	"ROLLBACK_MESSAGE": primitive.RollbackMessageState,
	"UNKNOW":           primitive.UnkonwnState,
}

func (*agent) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	return states[message.GetProperty("local")]
}

func (*agent) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	say("checked", describe(message))
	return states[message.GetProperty("check")]
}

func compose(command url.Values, body string) *primitive.Message {
	message := primitive.NewMessage(command.Get("topic"), []byte(strings.Repeat(body, number(command.Get("repeat"), 1))))
	message.Flag = int32(number(command.Get("flag"), 0))
	message.WithTag(command.Get("tag")).WithKeys(strings.Fields(command.Get("keys")))
	message.WithProperty("queue", command.Get("queue"))
	for name := range command {
		if strings.HasPrefix(name, "p.") {
			message.WithProperty(name[2:], command.Get(name))
		}
	}
	return message
}

func describeSent(sent *primitive.SendResult, err error) (url.Values, error) {
	if err != nil {
		return nil, err
	}
	return values(map[string]any{"id": sent.MsgID, "queue": sent.MessageQueue.QueueId, "offset": sent.QueueOffset}), nil
}

func describe(message *primitive.MessageExt) url.Values {
	line := values(map[string]any{"topic": message.Topic, "id": message.MsgId, "body": string(message.Body),
		"flag": message.Flag, "times": message.ReconsumeTimes, "born": message.BornTimestamp,
		"queue": message.Queue.QueueId, "offset": message.QueueOffset, "at": time.Now().UnixMilli()})
	for name, value := range message.GetProperties() {
		line.Set("p."+name, value)
	}
	return line
}

func values(named map[string]any) url.Values {
	line := url.Values{}
	for name, value := range named {
		line.Set(name, fmt.Sprint(value))
	}
	return line
}

func number(text string, otherwise int) int {
	if number, err := strconv.Atoi(text); err == nil {
		return number
	}
	return otherwise
}

func say(word string, line url.Values) {
	fmt.Printf("> %s %s\n", word, line.Encode())
}

// The client signs nothing unless it has a secret.
func credentials() primitive.Credentials {
	return primitive.Credentials{AccessKey: "key", SecretKey: os.Getenv("SECRET")}
}
