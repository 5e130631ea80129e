/* One process of scripts/soak. It is a client of all the others, and a server to them. */
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdint.h>

/* A call that no peer's death can make fail. */
#define MUST(is_ok) ((is_ok) ? (void)0 : fail("%s:%d: %s: %m", __FILE__, __LINE__, #is_ok))

/* What each side tells the other. It fits the private data of an rdma_cm request. */
struct greeting {
	/* The client's. All sizes and bytes of the session follow from it. */
	uint64_t seed;
	/* When the client began, in nanoseconds of CLOCK_MONOTONIC. */
	uint64_t began;
	uint64_t address;
	uint32_t rkey;
	uint32_t slot;
};

/* One end of a connection, with all of its objects. */
struct session {
	struct greeting own, peer;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	struct buffers *buffers;
	/* It becomes readable when the peer has gone. */
	int lifeline;
	/* Why it has ended early, if it has. */
	const char *broken;
	uint64_t checked_bytes;
};

extern uint32_t own_slot;

/* main.c */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
uint64_t next_random(uint64_t *state);
/* Whether the script has asked for this mistake, to show that it notices. */
bool sabotages(const char *what);
void report(const struct session *session, const char *way);

/* traffic.c */
struct ibv_qp_init_attr session_open(struct session *session, struct ibv_context *context);
void session_expect(struct session *session);
void session_lead(struct session *session);
void session_follow(struct session *session);
void session_close(struct session *session);
/* Fails the process if the descriptor stays quiet for too long. */
void await_readable(int descriptor, const char *what);

/* by_hand.c and by_cm.c. A server's argument is what its `listen` has returned. */
void *by_hand_listen(void);
void *by_hand_serve(void *listener);
void by_hand_connect(struct session *session);
void *by_cm_listen(void);
void *by_cm_serve(void *listener);
void by_cm_connect(struct session *session);
