// This is the user's program that scripts/modules builds outside the repository.
package main

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/otel"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlockotel"
	"github.com/redlock/redlock/redlocktest"
)

func main() {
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

	err = client.Mutex("account:42").Do(context.Background(), func(context.Context) error {
		fmt.Println("the program holds a lock")
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
}
