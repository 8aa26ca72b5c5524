/*
 * Permits: three clients never all hold a semaphore of two. Each permit is an
 * exclusive lock with a number, so expiry and restarts are exclusion.pml's
 * business. This model is about what a majority must agree on.
 */
#include "nodes.h"

#define CLIENTS 3
#define PERMITS 2

typedef Node {
	byte owner[PERMITS]
};

Node node[NODES];
byte holders;

#define TOKEN (_pid + 1)
#define OWNS(n, permit) (node[n].owner[permit] == TOKEN)
#define OWNS_FIRST(n) OWNS(n, 0)
#define OWNS_SECOND(n) OWNS(n, 1)
#define OWNS_EITHER(n) (OWNS(n, 0) || OWNS(n, 1))

#ifdef COUNT_PER_NODE
#define ADMITTED MAJORITY(SET_OF(OWNS_EITHER))
#else
#define ADMITTED (MAJORITY(SET_OF(OWNS_FIRST)) || MAJORITY(SET_OF(OWNS_SECOND)))
#endif

/* A node may hand out whichever permit it has free. */
#define TAKE(n, permit) d_step { \
	node[n].owner[permit] == FREE && !OWNS_EITHER(n) -> node[n].owner[permit] = TOKEN }
#define DROP(n, permit) d_step { \
	!holding && OWNS(n, permit) -> node[n].owner[permit] = FREE }

active [CLIENTS] proctype Client() {
	bool holding;
end:	do
	:: TAKE(0, 0) :: TAKE(1, 0) :: TAKE(2, 0)
	:: TAKE(0, 1) :: TAKE(1, 1) :: TAKE(2, 1)
	:: DROP(0, 0) :: DROP(1, 0) :: DROP(2, 0)
	:: DROP(0, 1) :: DROP(1, 1) :: DROP(2, 1)
	:: d_step {
		!holding && ADMITTED ->
		holding = true;
		holders++;
		assert(holders <= PERMITS);
#ifdef REACH_EVERY_PERMIT_IN_USE
		assert(holders < PERMITS)
#endif
	}
	:: d_step {
		holding ->
		holding = false;
		holders--
	}
	od
}
