/*
 * The fence rule: two attempts on one key never get the same fence, and the
 * later one gets the higher.
 *
 * There is no clock here. A key may vanish at any moment, which stands for
 * expiry, release, roll-back and eviction alike. A request runs at any time
 * after it was sent, or never. A reply is a fact that the client may use at
 * any time after the request ran, or never.
 */
#include "nodes.h"

#define TOKEN(a) ((a) + 1)
#define RIVAL(a) (1 - (a))

mtype = { asking, writing, leased };

typedef Node {
	byte owner;
	byte counter
};

typedef Attempt {
	mtype phase = asking;
	byte proposal;
	byte asked;        /* nodes that have run the acquire */
	byte resent;       /* nodes that have run it twice */
	byte grant[NODES]; /* the first reply of each node, or 0 if it was no grant */
	byte fence;
	byte written;      /* nodes on which the write-back raised the counter */
	bool lostKey;      /* a node has dropped this attempt's key */
	byte mustExceed    /* the fence of a lease that came before this one */
};

Node node[NODES];
Attempt attempt[2];

#define me attempt[a]

inline take() {
	node[n].owner = TOKEN(a);
	node[n].counter = MAX(node[n].counter + 1, me.proposal)
}

#ifdef BLIND_WRITE_BACK
#define ACCEPTS_WRITE_BACK true
#else
#define ACCEPTS_WRITE_BACK (node[n].owner == TOKEN(a))
#endif

/* What node n does with the requests of attempt a. */
proctype Link(byte a; byte n) {
end:	do
	:: d_step { /* acquire */
		!HAS(me.asked, n) && node[n].owner == FREE ->
		me.asked = me.asked | ONLY(n);
		take();
		me.grant[n] = (me.phase == leased -> 0 : node[n].counter)
	}
#ifdef RESENT_ACQUIRE
	:: d_step {
		HAS(me.asked & ~me.resent, n) && node[n].owner == FREE ->
		me.resent = me.resent | ONLY(n);
		take()
	}
#endif
	:: d_step { /* write-back */
		me.phase == writing && ACCEPTS_WRITE_BACK ->
		node[n].counter = MAX(node[n].counter, me.fence);
		me.written = me.written | ONLY(n)
	}
	:: d_step { /* repair, or a write-back that comes after the lease */
		me.phase == leased && node[n].owner != TOKEN(RIVAL(a)) ->
		node[n].owner = TOKEN(a);
		node[n].counter = MAX(node[n].counter, me.fence)
	}
	:: d_step { /* the key vanishes */
		node[n].owner == TOKEN(a) ->
		node[n].owner = FREE;
		me.lostKey = attempt[0].phase != leased && attempt[1].phase != leased
	}
	od
}

#define GRANTED(n) (me.grant[n] > 0)

#ifdef COUNT_HIGHER_REPLY
#define LOW_ENOUGH(n) true
#else
#define LOW_ENOUGH(n) (me.grant[n] <= me.fence)
#endif

#ifdef NO_WRITE_BACK
#define HAS_FENCE(n) GRANTED(n)
#else
#define HAS_FENCE(n) (me.grant[n] == me.fence || (HAS(me.written, n) && GRANTED(n) && LOW_ENOUGH(n)))
#endif

/*
 * The client picks a fence from the grants that it has heard: the number that
 * a majority replied, or else the highest. With three nodes a number that two
 * replied is what hearing only those two gives, so the first case needs no
 * branch of its own. Hearing all three also allows the highest of them.
 */
#define CHOOSE(heard) d_step { \
	me.phase == asking && (SET_OF(GRANTED) & heard) == heard -> \
	me.fence = MAX(HAS(heard, 0) * me.grant[0], MAX(HAS(heard, 1) * me.grant[1], HAS(heard, 2) * me.grant[2])); \
	me.phase = writing }

proctype Client(byte a) {
end:	do
	:: CHOOSE(3)
	:: CHOOSE(5)
	:: CHOOSE(6)
	:: CHOOSE(7)
	:: d_step {
		me.phase == writing && MAJORITY(SET_OF(HAS_FENCE)) ->
		if
		:: attempt[RIVAL(a)].phase == leased ->
			assert(me.fence != attempt[RIVAL(a)].fence);
			assert(me.fence > me.mustExceed);
#ifdef REACH_LATER_LEASE_BY_WRITE_BACK
#define REPLIED_FENCE(n) (me.grant[n] == me.fence)
			assert(me.mustExceed == 0 || MAJORITY(SET_OF(REPLIED_FENCE)))
#endif
		:: else ->
			/*
			 * A rival that has lost a key already may be an older attempt
			 * whose replies are late, and the store will refuse it. Any
			 * other rival, begun or not, comes after this lease.
			 */
			attempt[RIVAL(a)].mustExceed = (attempt[RIVAL(a)].lostKey -> 0 : me.fence)
		fi;
		me.phase = leased;
		/* Forget what no longer matters, so that equal states merge. */
		me.grant[0] = 0; me.grant[1] = 0; me.grant[2] = 0;
		me.written = 0;
		attempt[0].lostKey = false; attempt[1].lostKey = false
	}
	od
}

/* Counters start apart, and a proposal may lie below, among or above them. */
init {
	byte i;
	atomic {
		/* Nodes are alike, so their counters may as well be sorted. */
		select(i : 0 .. 2); node[1].counter = i;
		select(i : node[1].counter .. 2); node[2].counter = i;
		select(i : 1 .. 4); attempt[0].proposal = i;
		select(i : attempt[0].proposal .. 4); attempt[1].proposal = i;
		for (i : 0 .. NODES - 1) {
			run Link(0, i);
			run Link(1, i)
		}
		run Client(0);
		run Client(1)
	}
}
