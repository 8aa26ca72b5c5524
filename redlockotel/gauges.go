package redlockotel

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/redlock/redlock"
)

// RegisterGauges has each collection read [redlock.Client.Stats] of the clients, until the result is unregistered.
// The gauges need no observer, and stay right when events are dropped. Each client's name in the map is its
// redlock.client. It must be 1 to 128 bytes of UTF-8, and be used by no other open client of the provider.
//
// A collection asks the clients of one call at the same time, and waits for them no longer than Stats does, or than half
// of the time to its deadline. A client that has heard no node by then lacks redlock.nodes.voting. A closed
// client has no gauges. Neither is an error of the collection.
func RegisterGauges(meters metric.MeterProvider, clients map[string]*redlock.Client) (metric.Registration, error) {
	if meters == nil {
		return nil, errNilProvider
	}
	if len(clients) == 0 {
		return nil, errors.New("redlockotel: RegisterGauges got no clients")
	}
	for name, client := range clients {
		if err := checkName("client", name); err != nil {
			return nil, err
		}
		if client == nil {
			return nil, fmt.Errorf("redlockotel: the client %q is nil", name)
		}
	}
	meter := meters.Meter(scope)
	var failures error
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		g, err := meter.Int64ObservableGauge(name, metric.WithDescription(description), metric.WithUnit(unit))
		failures = errors.Join(failures, err)
		return g
	}
	g := &gauges{
		clients: maps.Clone(clients),
		held:    gauge("redlock.leases.held", "{lease}", "Leases that are open, nested ones included."),
		waiting: gauge("redlock.callers.waiting", "{caller}", "Calls that have yet to get their leases."),
		voting:  gauge("redlock.nodes.voting", "{node}", "Nodes that answer and are out of quarantine."),
	}
	if failures != nil {
		return nil, failures
	}
	return meter.RegisterCallback(g.collect, g.held, g.waiting, g.voting)
}

type gauges struct {
	clients               map[string]*redlock.Client
	held, waiting, voting metric.Int64ObservableGauge
}

// collect never fails, since the SDK would then export none of the program's metrics.
func (g *gauges) collect(ctx context.Context, o metric.Observer) error {
	// The deadline also covers the other callbacks, and the export.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	var asking sync.WaitGroup
	for name, client := range g.clients {
		asking.Go(func() {
			stats, err := client.Stats(ctx)
			if errors.Is(err, redlock.ErrClosed) {
				return
			}
			attrs := metric.WithAttributes(clientKey.String(name))
			o.ObserveInt64(g.held, int64(stats.Leases), attrs)
			o.ObserveInt64(g.waiting, int64(stats.Waiting), attrs)
			if err == nil || stats.Voters > 0 { // or a 0 would tell of an outage that nobody has seen
				o.ObserveInt64(g.voting, int64(stats.Voters), attrs)
			}
		})
	}
	asking.Wait()
	return nil
}
