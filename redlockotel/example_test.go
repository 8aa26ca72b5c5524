package redlockotel_test

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/otel"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlockotel"
	"github.com/redlock/redlock/redlocktest"
)

func ExampleNewObserver() {
	nodes := redlocktest.Start(3)
	defer nodes.Close()

	observer, err := redlockotel.NewObserver(otel.GetMeterProvider(), otel.GetTracerProvider())
	if err != nil {
		log.Panic(err)
	}
	client, err := redlock.Open(nodes.Addrs(), redlock.WithObserver(observer))
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	// The lock's spans become children of the span in this context.
	fmt.Println(client.Mutex("account:42").Do(context.Background(), func(context.Context) error { return nil }))
	// Output: <nil>
}
