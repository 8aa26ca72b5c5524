//go:build unix

// Package fleet runs Redis servers in Docker containers for the length of a
// test. It is apart from package rig so that only its users depend on Docker.
package fleet

import (
	"crypto/rand"
	"errors"
	"strings"
	"testing"

	"github.com/ory/dockertest/v3"
	"github.com/ory/dockertest/v3/docker"

	"github.com/redlock/redlock/internal/rig"
)

// A Fleet is a private network, an image, and the containers made from them.
// Like [testing.TB.Fatal], its methods and its nodes' belong on the test's
// goroutine.
type Fleet struct {
	pool            *dockertest.Pool
	name            string
	labels          map[string]string
	network         string
	repository, tag string
}

// Start makes a fleet with no nodes yet, after removing what killed runs left
// behind. Without a Docker engine it calls [rig.Unavailable].
func Start(tb testing.TB) *Fleet {
	tb.Helper()
	pool, err := dockertest.NewPool("")
	if err == nil {
		tb.Cleanup(pool.Client.HTTPClient.CloseIdleConnections)
		err = pool.Client.Ping()
	}
	if err != nil {
		rig.Unavailable(tb, "no Docker engine (%v): start one, or name it in DOCKER_HOST", err)
	}
	owner, err := thisProcess()
	rig.Must(tb, err)
	f := &Fleet{pool: pool, name: "redlock-test-" + strings.ToLower(rand.Text()[:10])}
	f.labels = map[string]string{ownerLabel: owner.String(), fleetLabel: f.name}

	// Another run may be sweeping too, and old litter is no reason to fail.
	if err := f.remove(owner.outlived); err != nil {
		tb.Logf("removing the leftovers of a killed run: %v", err)
	}
	tb.Cleanup(func() {
		if err := f.remove(f.owns); err != nil {
			tb.Errorf("removing %s: %v", f.name, err)
		}
	})

	rig.Must(tb, f.chooseImage())
	network, err := pool.Client.CreateNetwork(docker.CreateNetworkOptions{Name: f.name, Labels: f.labels})
	rig.Must(tb, err)
	f.network = network.ID
	return f
}

func (f *Fleet) owns(labels map[string]string) bool { return labels[fleetLabel] == f.name }

// remove deletes the containers, networks and images that carry this package's
// label and that doomed picks.
func (f *Fleet) remove(doomed func(labels map[string]string) bool) error {
	engine := f.pool.Client
	labelled := map[string][]string{"label": {ownerLabel}}

	containers, err := engine.ListContainers(docker.ListContainersOptions{All: true, Filters: labelled})
	for _, c := range containers {
		if doomed(c.Labels) {
			err = errors.Join(err, f.removeContainer(c.ID))
		}
	}
	networks, listErr := engine.FilteredListNetworks(docker.NetworkFilterOpts{"label": {ownerLabel: true}})
	err = errors.Join(err, listErr)
	for _, n := range networks {
		if doomed(n.Labels) {
			err = errors.Join(err, engine.RemoveNetwork(n.ID))
		}
	}
	images, listErr := engine.ListImages(docker.ListImagesOptions{Filters: labelled})
	err = errors.Join(err, listErr)
	for _, i := range images {
		if doomed(i.Labels) {
			err = errors.Join(err, engine.RemoveImage(i.ID))
		}
	}
	return err
}

func (f *Fleet) removeContainer(id string) error {
	return f.pool.Client.RemoveContainer(docker.RemoveContainerOptions{ID: id, Force: true, RemoveVolumes: true})
}
