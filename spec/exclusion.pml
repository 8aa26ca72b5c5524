/*
 * Exclusion: once an attempt has its lease, no earlier lease on the key is
 * valid, then or ever again.
 *
 * Time passes in ticks, and every timer counts down, so the search covers runs
 * of any length, with any number of renewals and restarts. Between two ticks
 * any number of steps may happen, or none: a client that takes no step is
 * paused, and a request that does not run is late or lost.
 */
#include "nodes.h"

#ifndef TTL
#define TTL 2
#endif

#if defined(NO_QUARANTINE)
#define QUARANTINE 0
#elif defined(SHORT_QUARANTINE)
#define QUARANTINE (TTL - 1)
#else
#define QUARANTINE TTL
#endif

#define TOKEN(a) ((a) + 1)
#define RIVAL(a) (1 - (a))

mtype = { idle, acquiring, holding, ended };

typedef Node {
	byte owner;
	byte expiry;    /* ticks until the key expires */
	byte quarantine /* ticks until the node votes */
};

typedef Attempt {
	mtype phase = idle;
	byte unasked;   /* nodes that have yet to run the acquire */
	byte round;     /* the validity that the open round would give; 0 if none is open */
	byte votes;     /* nodes that said yes in the open round */
	byte validity;  /* ticks until the lease is over */
	bool repairing; /* a renewal was confirmed, so repairs may be on their way */
	bool overtaken  /* the rival got its lease after this one */
};

Node node[NODES];
Attempt attempt[2];

#ifdef REACH_LEASE_OUTLIVING_EVERY_NODE
byte wiped; /* nodes that restarted empty under the first attempt's lease */
#endif

#define me attempt[a]
#define VOTER (node[n].quarantine == 0)

#ifdef QUARANTINED_RENEWAL
#define RENEWAL_VOTER true
#else
#define RENEWAL_VOTER VOTER
#endif

inline setKey(token, ticks) {
	node[n].owner = token;
	node[n].expiry = ticks
}

inline vote(counts) {
	if
	:: counts && me.round > 0 ->
		me.votes = me.votes | ONLY(n);
		/* All majorities are alike, so let their states merge. */
		me.votes = (MAJORITY(me.votes) -> ALL : me.votes)
	:: else
	fi
}

/* What node n does with the requests of attempt a. */
proctype Link(byte a; byte n) {
end:	do
	:: d_step { /* acquire; a node in quarantine takes the key too */
		HAS(me.unasked, n) && node[n].owner == FREE ->
		me.unasked = me.unasked & ~ONLY(n);
		setKey(TOKEN(a), TTL);
		vote(VOTER && me.phase == acquiring)
	}
	:: d_step { /* renewal of the open round */
		me.phase == holding && me.round > 0 && node[n].owner == TOKEN(a) ->
		node[n].expiry = TTL;
		vote(RENEWAL_VOTER)
	}
	:: d_step { /* renewal of an earlier round, whose reply nobody awaits */
		(me.phase == holding || me.phase == ended) && node[n].owner == TOKEN(a) ->
		node[n].expiry = TTL
	}
	/*
	 * The client repairs only nodes that answered without the token. Here a
	 * repair may land on any node, again and again, even after the release,
	 * which includes everything that late repairs can do.
	 */
	:: d_step {
		me.repairing && node[n].owner == FREE ->
		setKey(TOKEN(a), TTL)
	}
	:: d_step { /* release or roll-back */
		me.phase == ended && node[n].owner == TOKEN(a) ->
		setKey(FREE, 0)
	}
	od
}

proctype Server(byte n) {
end:	do
	:: d_step { /* restart empty */
		setKey(FREE, 0);
		node[n].quarantine = QUARANTINE;
#ifdef REACH_LEASE_OUTLIVING_EVERY_NODE
		wiped = wiped | (attempt[0].phase == holding -> ONLY(n) : 0)
#endif
	}
#ifdef BLIND_RELEASE
	/* The late release of some third attempt. The token check makes it do nothing. */
	:: d_step { setKey(FREE, 0) }
#endif
#ifdef SNAPSHOTS
	/* Restart from a snapshot, with a key that the node may once have had. */
#define RESTORE(a) d_step { \
		attempt[a].phase != idle && !HAS(attempt[a].unasked, n) -> \
		setKey(TOKEN(a), TTL); \
		node[n].quarantine = QUARANTINE }
	:: RESTORE(0)
	:: RESTORE(1)
#endif
	od
}

inline closeRound() {
	me.round = 0;
	me.votes = 0
}

inline confirmRound() {
#ifdef VALIDITY_FROM_REPLY
	me.validity = TTL;
#else
	me.validity = me.round;
#endif
	closeRound()
}

#ifdef LATE_RENEWAL
#define RENEWABLE true
#else
#define RENEWABLE (me.validity > 0)
#endif

proctype Client(byte a) {
end:	do
	:: d_step { /* the attempts are alike, so the first may as well start first */
		me.phase == idle && (a == 0 || attempt[0].phase != idle) ->
		me.phase = acquiring;
		me.unasked = ALL;
		me.round = TTL
	}
	:: d_step {
		me.phase == acquiring && MAJORITY(me.votes) ->
		me.phase = holding;
		confirmRound();
		assert(attempt[RIVAL(a)].validity == 0);
		attempt[RIVAL(a)].overtaken = attempt[RIVAL(a)].phase == holding;
#ifdef REACH_TAKEOVER_OF_RENEWED_LEASE
		assert(!attempt[RIVAL(a)].repairing)
#endif
	}
	:: d_step { /* start a renewal, giving up the one before */
		me.phase == holding && RENEWABLE ->
		me.round = TTL;
		me.votes = 0
	}
	:: d_step {
		me.phase == holding && RENEWABLE && MAJORITY(me.votes) ->
		confirmRound();
		assert(!me.overtaken);
#ifdef REACH_LEASE_OUTLIVING_EVERY_NODE
		assert(a != 0 || wiped != ALL);
#endif
		me.repairing = true;
		me.unasked = 0 /* a late acquire can do nothing that a repair cannot */
	}
	:: d_step { /* release, or give up the attempt */
		me.phase == acquiring || me.phase == holding ->
		me.phase = ended;
		me.validity = 0;
		me.overtaken = false;
		closeRound()
	}
	od
}

proctype Clock() {
	byte i;
end:	do
	:: d_step {
		for (i : 0 .. NODES - 1) {
			COUNT_DOWN(node[i].quarantine);
			COUNT_DOWN(node[i].expiry);
			node[i].owner = (node[i].expiry > 0 -> node[i].owner : FREE)
		}
		for (i : 0 .. 1) {
			COUNT_DOWN(attempt[i].validity);
			COUNT_DOWN(attempt[i].round);
			attempt[i].votes = (attempt[i].round > 0 -> attempt[i].votes : 0)
		}
		i = 0
	}
	od
}

init {
	byte n;
	atomic {
		for (n : 0 .. NODES - 1) {
			run Server(n);
			run Link(0, n);
			run Link(1, n)
		}
		run Client(0);
		run Client(1);
		run Clock()
	}
}
