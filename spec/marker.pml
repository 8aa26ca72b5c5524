/*
 * A server that forgets: no two leases are valid at once on one server that
 * evicts keys, has them deleted, is flushed, swaps its databases, restarts behind
 * a proxy, and has its clock step forward. exclusion.pml has several nodes.
 *
 * Time passes in ticks, as there. A session, and a batch that was sent in it, end
 * with the tick. Three things are assumed. The databases are swapped once in a
 * tick at most. The clock does not step again during a reprieve. And a loss that
 * INFO hides meets only clients that have seen a marker.
 */
#define TTL 2
#define FREE 0
#define TOKEN(a) ((a) + 1)
#define ONLY(a) (1 << (a))
#define COUNT_DOWN(x) x = (x > 0 -> x - 1 : 0)

typedef Database {
	byte owner;      /* of the lock key */
	byte expiry;
	byte shaded;     /* the owner of the shadow */
	byte ends;       /* ticks until that ends by the server's clock */
	byte byClient;   /* the same by its holder's; 0 after its reprieve */
	bool marked;
	bool outdated;   /* the marker is from before the last swap */
	byte quarantine; /* that follows from the marker */
	byte sessions    /* the clients whose session rests on this very marker */
};

typedef Client {
	bool hasSeen;   /* a marker of this process */
	bool inSession;
	bool votes;     /* the server does, in this session */
	bool answered;  /* yes, in a batch whose read of the marker is yet to come */
	bool checked;   /* kept only by CHECK_FIRST */
	bool started;   /* its token is used up */
	byte validity
};

Database db[2]; /* the clients use the first */
Client client[2];
bool showsLoss, hasEvicted, hasSwapped;
byte spare;

#define here db[0]
#define me client[a]

inline take(token) {
	here.owner = token;
	here.expiry = TTL;
#ifndef NO_SHADOW
	here.shaded = token;
	here.ends = TTL;
#ifndef NO_REPRIEVE
	here.byClient = TTL
#endif
#endif
}

inline dropShadow() { here.shaded = FREE; here.ends = 0; here.byClient = 0 }
inline dropKey() { here.owner = FREE; here.expiry = 0 }
inline dropMarker() { here.marked = false; here.outdated = false; here.quarantine = 0; here.sessions = 0 }

/* What every operation does first about a key that is missing. */
inline look() {
	if
	:: here.owner == FREE && here.ends == 0 && here.byClient > 0 ->
		here.ends = here.byClient;
		here.byClient = 0;
		here.owner = here.shaded;
		here.expiry = here.ends
	:: here.owner == FREE && here.ends == 0 && here.byClient == 0 -> dropShadow()
	:: here.owner == FREE && here.ends > 0 && hasEvicted ->
		here.owner = here.shaded;
		here.expiry = here.ends
#ifdef DELETION_FREES
	:: here.owner == FREE && here.ends > 0 && !hasEvicted -> dropShadow()
#endif
	:: else
	fi
}

#define IS_FREE (here.owner == FREE && here.shaded == FREE)

#if defined(NO_CHECK)
#define VOUCHED true
#elif defined(ANY_MARKER)
#define VOUCHED here.marked
#elif defined(CHECK_FIRST)
#define VOUCHED me.checked
#else
#define VOUCHED (here.sessions & ONLY(a))
#endif

#ifdef FORGETS_SEEN
#define KNOWS_OF_LOSS showsLoss
#else
#define KNOWS_OF_LOSS (showsLoss || me.hasSeen)
#endif

active [2] proctype Holder() {
	byte a = _pid;
end:	do
	:: d_step { /* identify */
		!me.answered ->
		if
		:: !here.marked || here.outdated ->
			dropMarker();
			here.marked = true;
			here.quarantine = (KNOWS_OF_LOSS -> TTL : 0)
		:: else
		fi;
		db[1].sessions = db[1].sessions & ~ONLY(a);
		here.sessions = here.sessions | ONLY(a);
		me.hasSeen = true;
		me.inSession = true;
		me.votes = here.quarantine == 0
	}
#ifdef CHECK_FIRST
	:: d_step { me.inSession -> me.checked = (here.sessions & ONLY(a)) != 0 }
#endif
	:: d_step { /* acquire; a server in quarantine takes the key too */
		me.inSession && !me.started ->
		look();
		if
		:: IS_FREE -> take(TOKEN(a)); me.started = true; me.answered = me.votes
		:: else
		fi
	}
	:: d_step { /* renew, which the only node confirms even in quarantine */
		me.inSession && me.validity > 0 ->
		look();
		if
		:: here.owner == TOKEN(a) -> take(TOKEN(a)); me.answered = true
		:: else
		fi
	}
	:: d_step { /* reclaim, which may land late */
		me.started ->
		look();
		if
		:: here.owner == FREE && (here.shaded == FREE || here.shaded == TOKEN(a)) -> take(TOKEN(a))
		:: else
		fi
	}
	:: d_step { /* the read of the marker that ends the batch */
		me.answered && VOUCHED ->
#ifdef REACH_RECLAIM
		assert(me.validity == 0 || here.quarantine == 0);
#endif
#ifdef REACH_LEASE_AFTER_LOSS
		assert(!showsLoss || !client[1 - a].started || me.validity > 0);
#endif
		me.answered = false;
		me.validity = TTL;
		assert(client[1 - a].validity == 0)
	}
	:: d_step { /* release, or roll back */
		me.started ->
		me.answered = false;
		me.validity = 0;
		if :: here.owner == TOKEN(a) -> dropKey() :: else fi;
		if :: here.shaded == TOKEN(a) -> dropShadow() :: else fi
	}
	od
}

#define EXCHANGE(field) spare = db[0].field; db[0].field = db[1].field; db[1].field = spare

active proctype Server() {
end:	do
	:: d_step { dropKey(); hasEvicted = true } /* under any policy */
	:: d_step { dropKey() }                    /* DEL */
	:: d_step { /* an allkeys policy evicts the hash */
		dropShadow();
#ifndef MARKER_APART
		dropMarker();
#endif
		showsLoss = true;
		hasEvicted = true
	}
	:: d_step { dropKey(); dropShadow(); dropMarker(); showsLoss = true } /* a flush, or a restart behind a proxy */
	:: d_step { /* the same, and CONFIG RESETSTAT */
		client[0].hasSeen && client[1].hasSeen ->
		dropKey(); dropShadow(); dropMarker(); showsLoss = false; hasEvicted = false
	}
	:: d_step {
		!hasSwapped ->
		EXCHANGE(owner); EXCHANGE(expiry); EXCHANGE(shaded); EXCHANGE(ends); EXCHANGE(byClient);
		EXCHANGE(marked); EXCHANGE(quarantine); EXCHANGE(sessions);
		spare = 0;
#ifndef UNCOUNTED_SWAPS
		db[0].outdated = db[0].marked;
		db[1].outdated = db[1].marked;
#endif
		hasSwapped = true;
		showsLoss = true
	}
	:: d_step { /* the clock steps forward */
#ifndef NO_REPRIEVE
		here.ends == 0 || here.byClient > 0 ->
#endif
		COUNT_DOWN(here.expiry);
		COUNT_DOWN(here.ends);
		here.owner = (here.expiry > 0 -> here.owner : FREE)
	}
	od
}

active proctype Clock() {
end:	do
	:: d_step {
		for (spare : 0 .. 1) {
			COUNT_DOWN(db[spare].expiry);
			COUNT_DOWN(db[spare].ends);
			COUNT_DOWN(db[spare].byClient);
			COUNT_DOWN(db[spare].quarantine);
			db[spare].owner = (db[spare].expiry > 0 -> db[spare].owner : FREE);
			db[spare].sessions = 0;
			COUNT_DOWN(client[spare].validity);
			client[spare].inSession = false;
			client[spare].votes = false;
			client[spare].answered = false;
			client[spare].checked = false
		}
		spare = 0;
		hasSwapped = false
	}
	od
}
