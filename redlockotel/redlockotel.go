// Package redlockotel turns the events of a [redlock.Client] into OpenTelemetry metrics and spans.
//
// The metrics, with durations in seconds:
//
//	redlock.wait.duration   histogram of waits for a lock, by redlock.outcome
//	redlock.hold.duration   histogram of how long leases were held, at their release, by redlock.outcome
//	redlock.leases.lost     count of leases found lost
//	redlock.node.duration   histogram of round trips, by redlock.node and redlock.outcome
//	redlock.node.errors     count of those that failed or gave no vote, by the same
//	redlock.events.dropped  count of events that the others have missed
//
// [RegisterGauges] adds these, by redlock.client:
//
//	redlock.leases.held      leases that are open
//	redlock.callers.waiting  calls that have yet to get their leases
//	redlock.nodes.voting     nodes that can vote
//
// The spans redlock.acquire, redlock.hold and redlock.lost are children of the span in the context
// that the lock was acquired with. Keys appear on spans, and never on metrics; [WithKeyClass] labels
// both by a class of key.
//
// What fails has error.type, on its span, on its histogram and on redlock.node.errors. That is no_quorum,
// quarantined, lost, closed, invalid, canceled, timeout, network, server or _OTHER. A busy lock is no failure.
package redlockotel

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/redlock/redlock"
)

const scope = "github.com/redlock/redlock/redlockotel"

const (
	outcomeKey  = attribute.Key("redlock.outcome")
	nodeKey     = attribute.Key("redlock.node")
	keysKey     = attribute.Key("redlock.keys")
	keyCountKey = attribute.Key("redlock.key_count")
	keyClassKey = attribute.Key("redlock.key_class")
	clientKey   = attribute.Key("redlock.client")
)

// maxSpanKeys keeps the span of a large MultiMutex within what collectors accept.
const maxSpanKeys = 16

// The SDK's default buckets are for milliseconds. These run from a round trip on a local network
// to a long job.
var buckets = metric.WithExplicitBucketBoundaries(
	0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)

var errNilProvider = errors.New("redlockotel: a provider is nil; pass the global one, or one from a noop package")

// NewObserver returns a function for [redlock.WithObserver], which any number of clients may share.
// Pass otel.GetMeterProvider() and otel.GetTracerProvider() for the global providers, and one from
// a noop package to do without metrics or spans.
//
// Close the clients before shutting the providers down, or their last events are lost.
func NewObserver(meters metric.MeterProvider, tracers trace.TracerProvider) (func(context.Context, redlock.Event), error) {
	return NewObserverWith(meters, tracers)
}

// An Option configures an observer.
type Option interface {
	apply(*observer) error
}

// NewObserverWith is [NewObserver] with options.
func NewObserverWith(meters metric.MeterProvider, tracers trace.TracerProvider, opts ...Option) (func(context.Context, redlock.Event), error) {
	if meters == nil || tracers == nil {
		return nil, errNilProvider
	}
	meter := meters.Meter(scope)
	var failures error
	histogram := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"), buckets)
		failures = errors.Join(failures, err)
		return h
	}
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithDescription(description), metric.WithUnit(unit))
		failures = errors.Join(failures, err)
		return c
	}
	o := &observer{
		tracer:     tracers.Tracer(scope),
		waits:      histogram("redlock.wait.duration", "Time spent waiting for a lock."),
		holds:      histogram("redlock.hold.duration", "Time from the grant of a lease to its release."),
		roundTrips: histogram("redlock.node.duration", "Time of one round trip to a node."),
		lost:       counter("redlock.leases.lost", "{lease}", "Leases that ran out or were taken away."),
		nodeErrors: counter("redlock.node.errors", "{error}", "Round trips in which a node failed or could not vote."),
		dropped:    counter("redlock.events.dropped", "{event}", "Events lost because the observer was too slow."),
	}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("redlockotel: an option is nil")
		}
		failures = errors.Join(failures, opt.apply(o))
	}
	if failures != nil {
		return nil, failures
	}
	// An alert on an increase misses the first loss unless the series starts at 0.
	for _, class := range o.classes.all() {
		o.lost.Add(context.Background(), 0, metric.WithAttributes(class...))
	}
	o.dropped.Add(context.Background(), 0)
	return o.observe, nil
}

type observer struct {
	tracer                    trace.Tracer
	waits, holds, roundTrips  metric.Float64Histogram
	lost, nodeErrors, dropped metric.Int64Counter
	classes                   *keyClasses // nil without WithKeyClass
}

func (o *observer) observe(ctx context.Context, e redlock.Event) {
	if e.Dropped > 0 {
		o.dropped.Add(ctx, e.Dropped)
	}
	switch e.Kind {
	case redlock.EventAcquire:
		attrs := append(resultOf(e.Err), o.classes.of(e.Keys)...)
		o.waits.Record(ctx, e.Duration.Seconds(), metric.WithAttributes(attrs...))
		o.span(ctx, "redlock.acquire", e.Start, e, attrs)
	case redlock.EventRelease:
		attrs := append(resultOf(e.Err), o.classes.of(e.Keys)...)
		o.holds.Record(ctx, e.Duration.Seconds(), metric.WithAttributes(attrs...))
		o.span(ctx, "redlock.hold", e.Start, e, attrs)
	case redlock.EventLost:
		// A mark of its own, since a holder that is stuck never releases.
		class := o.classes.of(e.Keys)
		o.lost.Add(ctx, 1, metric.WithAttributes(class...))
		o.span(ctx, "redlock.lost", e.Start.Add(e.Duration), e, append(resultOf(e.Err), class...))
	case redlock.EventNode:
		attrs := metric.WithAttributes(append(resultOf(e.Err), nodeKey.String(validText(e.Node)))...)
		o.roundTrips.Record(ctx, e.Duration.Seconds(), attrs)
		if e.Err != nil {
			o.nodeErrors.Add(ctx, 1, attrs)
		}
	}
}

// span records, after the fact, a span from start to the end of the event.
func (o *observer) span(ctx context.Context, name string, start time.Time, e redlock.Event, attrs []attribute.KeyValue) {
	_, span := o.tracer.Start(ctx, name, trace.WithTimestamp(start), trace.WithAttributes(attrs...))
	if span.IsRecording() {
		keys := make([]string, min(len(e.Keys), maxSpanKeys))
		for i := range keys {
			keys[i] = validText(e.Keys[i])
		}
		span.SetAttributes(keysKey.StringSlice(keys), keyCountKey.Int(len(e.Keys)))
		if isFailure(e.Err) {
			span.SetStatus(codes.Error, validText(e.Err.Error()))
		}
	}
	span.End(trace.WithTimestamp(e.Start.Add(e.Duration)))
}

// validText is for text that may be any bytes: one string that is not UTF-8 makes OTLP refuse a whole batch.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
