/* How a careful C program drains a completion queue. It does what `drain` in readers.rs does. */

#include <infiniband/verbs.h>

enum { BATCH = 64 };

struct tally {
	uint64_t count;
	uint64_t bytes;
	uint64_t immediates;
	uint64_t tokens;
};

/* Returns zero, or -1 if the queue or a request has failed. */
int drain(struct ibv_cq *queue, struct tally *result)
{
	struct ibv_wc entries[BATCH];
	struct tally tally = {0};
	int found;

	while ((found = ibv_poll_cq(queue, BATCH, entries)) > 0) {
		for (const struct ibv_wc *entry = entries; entry < entries + found; entry++) {
			if (entry->status != IBV_WC_SUCCESS)
				return -1;
			tally.count++;
			tally.bytes += entry->byte_len;
			tally.tokens += entry->wr_id;
			if (entry->wc_flags & IBV_WC_WITH_IMM)
				tally.immediates += be32toh(entry->imm_data);
		}
	}
	*result = tally;
	return found < 0 ? -1 : 0;
}
