/* Calls that come from outside libverbsim.so, as abi/src/hooks/sanitizer.rs needs. Each takes up to six
 * integers or pointers. */
typedef long (*function)(long, long, long, long, long, long);

#define EACH_SLOT(DO) \
	DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11) DO(12) DO(13) DO(14) DO(15)
#define SLOTS 16

static function targets[SLOTS];

#define DEFINE(slot)                                                             \
	static long relay_##slot(long a, long b, long c, long d, long e, long f) \
	{                                                                        \
		return targets[slot](a, b, c, d, e, f);                          \
	}
#define NAME(slot) relay_##slot,

EACH_SLOT(DEFINE)

extern void __tsan_init(void) __attribute__((weak));

/* Null in a process without ThreadSanitizer. */
function verbsim_relay(unsigned long slot, function target)
{
	static const function relays[SLOTS] = { EACH_SLOT(NAME) };
	if (slot >= SLOTS || !__tsan_init)
		return 0;
	targets[slot] = target;
	return relays[slot];
}
