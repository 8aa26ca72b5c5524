package redlockotel_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"slices"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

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

func ExampleRegisterGauges() {
	nodes := redlocktest.Start(3)
	defer nodes.Close()
	client := nodes.Client(redlock.WithLogger(slog.New(slog.DiscardHandler)))
	reader := sdkmetric.NewManualReader() // a service has an exporter's reader here
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	gauges, err := redlockotel.RegisterGauges(meters, map[string]*redlock.Client{"payments": client})
	if err != nil {
		log.Panic(err)
	}
	defer gauges.Unregister() //nolint:errcheck // the SDK's never fails

	lease, err := client.Mutex("account:42").Acquire(context.Background())
	if err != nil {
		log.Panic(err)
	}
	defer lease.Release()
	nodes.Stop(0)

	printSeries(reader, "redlock.")
	// Output:
	// redlock.callers.waiting{redlock.client=payments} 0
	// redlock.leases.held{redlock.client=payments} 1
	// redlock.nodes.voting{redlock.client=payments} 2
}

func ExampleWithKeyClass() {
	nodes := redlocktest.Start(3)
	defer nodes.Close()
	reader := sdkmetric.NewManualReader()
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	classOf := func(key string) string {
		class, _, _ := strings.Cut(key, ":")
		return class
	}
	observer, err := redlockotel.NewObserverWith(meters, otel.GetTracerProvider(),
		redlockotel.WithKeyClass(classOf, "account", "invoice"))
	if err != nil {
		log.Panic(err)
	}
	client := nodes.Client(redlock.WithObserver(observer))
	for _, keys := range [][]string{{"account:1"}, {"account:1", "account:2"}, {"account:1", "invoice:7"}, {"report"}} {
		if err := client.MultiMutex(keys).Do(context.Background(), func(context.Context) error { return nil }); err != nil {
			log.Panic(err)
		}
	}
	client.Close() // delivers the last events

	printSeries(reader, "redlock.wait.duration")
	// Output:
	// redlock.wait.duration{redlock.key_class=_MIXED,redlock.outcome=ok} 1
	// redlock.wait.duration{redlock.key_class=_OTHER,redlock.outcome=ok} 1
	// redlock.wait.duration{redlock.key_class=account,redlock.outcome=ok} 2
}

// printSeries prints the gauges' values and the histograms' counts, of the metrics that start with prefix.
func printSeries(reader sdkmetric.Reader, prefix string) {
	var all metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &all); err != nil {
		log.Panic(err)
	}
	var lines []string
	for _, m := range all.ScopeMetrics[0].Metrics {
		add := func(attrs attribute.Set, value any) {
			if strings.HasPrefix(m.Name, prefix) {
				lines = append(lines, fmt.Sprintf("%s{%s} %d", m.Name, attrs.Encoded(attribute.DefaultEncoder()), value))
			}
		}
		switch data := m.Data.(type) {
		case metricdata.Gauge[int64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, p.Count)
			}
		}
	}
	slices.Sort(lines)
	fmt.Println(strings.Join(lines, "\n"))
}
