package redlock

import "math/bits"

// This file decides. It has no I/O, no clock and no goroutine.

// majority is the quorum among this many configured nodes, however many of them are up.
func majority(nodes int) int { return nodes/2 + 1 }

// A nodeSet has one bit for each node.
type nodeSet uint32

func only(node int) nodeSet         { return 1 << node }
func (s nodeSet) has(node int) bool { return s&only(node) != 0 }
func (s nodeSet) size() int         { return bits.OnesCount32(uint32(s)) }

// A stance is how one node figures in a round.
type stance uint8

const (
	silent    stance = iota // no reply yet
	yes                     // granted, or has the token
	no                      // busy, or lacks the token
	excused                 // cannot vote now: down, failing or in quarantine
	unfit                   // cannot vote until someone mends the set-up
	duplicate               // its server has voted as another node
)

// A source is where an answer came from.
type source struct {
	server  string // the process; empty if that is unknown
	cluster int32  // the cluster that it is a shard of; 0 for none
}

func (s source) sameAs(other source) bool {
	return s.server != "" && s.server == other.server || s.cluster != 0 && s.cluster == other.cluster
}

type vote struct {
	stance stance
	source source
	fence  int64 // the counter, in a grant
}

func (v vote) counts() bool { return v.stance == yes || v.stance == no }

// cast records a node's vote so that each server or cluster counts once. Of its two votes a yes is
// kept, because under its other name the server refuses the attempt's own key.
func cast(votes []vote, node int, v vote) {
	if v.counts() {
		for i := range votes {
			twin := &votes[i]
			if !twin.counts() || !twin.source.sameAs(v.source) {
				continue
			}
			if twin.stance == no && v.stance == yes {
				twin.stance = duplicate
			} else {
				v.stance = duplicate
			}
		}
	}
	votes[node] = v
}

type tally struct {
	nodes, yes, no, silent int
	hopeless               int // no retry can make these vote
}

func count(votes []vote) tally {
	t := tally{nodes: len(votes)}
	for i := range votes {
		switch votes[i].stance {
		case yes:
			t.yes++
		case no:
			t.no++
		case silent:
			t.silent++
		case unfit, duplicate:
			t.hopeless++
		}
	}
	return t
}

// closed is the tally once the silent nodes are given up on. No rule leaves it open.
func (t tally) closed() tally {
	t.silent = 0
	return t
}

// beyondRetry reports whether the nodes that could ever vote are short of a majority.
func (t tally) beyondRetry() bool { return t.nodes-t.hopeless < majority(t.nodes) }

// A verdict is where a round stands.
type verdict uint8

const (
	open     verdict = iota
	leaning          // open, but not worth waiting for a node that is overdue
	carried          // a majority said yes
	refused          // the nodes could vote, and the answer is no
	noQuorum         // too few could vote to tell
)

func (v verdict) final() bool { return v >= carried }

// A rule reads a tally. It gives a final verdict as soon as no further reply could change it.
type rule func(tally) verdict

// contest is the rule for asking for a lock: if a majority votes and too few grant, it is busy.
func contest(t tally) verdict {
	quorum, voted := majority(t.nodes), t.yes+t.no
	switch {
	case t.yes >= quorum:
		return carried
	case voted >= quorum && t.yes+t.silent < quorum:
		return refused
	case voted >= quorum:
		return leaning
	case voted+t.silent >= quorum:
		return open
	case t.hopeless > 0 && !t.beyondRetry() && t.nodes-t.hopeless-t.silent < quorum:
		return leaning // lost, but the other replies may show that retrying is useless
	}
	return noQuorum
}

// confirm is the rule for asking after a token. Only a majority without it is a refusal: that ends
// a lease, and anything less may pass.
func confirm(t tally) verdict {
	quorum := majority(t.nodes)
	switch {
	case t.yes >= quorum:
		return carried
	case t.no >= quorum:
		return refused
	case max(t.yes, t.no)+t.silent >= quorum:
		return open
	}
	return noQuorum
}

// deliver is the rule for a release. Short of a majority either way, it still gives the nodes that
// keep up their time, so that a program may exit straight after.
func deliver(t tally) verdict {
	v := confirm(t)
	if t.silent > 0 && (v == noQuorum || v == open && t.yes+t.no >= majority(t.nodes)) {
		return leaning
	}
	return v
}

// canvass is the rule for asking every node that keeps up.
func canvass(t tally) verdict {
	switch {
	case t.silent > 0 && t.yes >= majority(t.nodes):
		return leaning
	case t.silent > 0:
		return open
	}
	return contest(t)
}

// firstReply is the rule for asking one node.
func firstReply(t tally) verdict {
	if t.silent == t.nodes {
		return open
	}
	return carried
}

// chooseFence returns the fence of a carried acquire, and whether a majority already has it.
// A majority that replied with one number is a granting majority by itself, whatever the rest said.
func chooseFence(votes []vote) (fence int64, settled bool) {
	for _, v := range votes {
		if v.stance != yes {
			continue
		}
		same := 0
		for _, other := range votes {
			if other.stance == yes && other.fence == v.fence {
				same++
			}
		}
		if same >= majority(len(votes)) {
			return v.fence, true
		}
		fence = max(fence, v.fence)
	}
	return fence, false
}

// backsFence reports whether a node's write-back may count, given its first reply. A node that
// granted a higher number may have given this one to another holder.
func backsFence(first vote, fence int64) bool { return first.stance == yes && first.fence <= fence }
