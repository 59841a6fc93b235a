// glibc gives each thread that calls malloc an arena of its own. Go's threads
// call it once, and mapping their arenas is a measurable part of every launch.
#include <malloc.h>

__attribute__((constructor)) static void share_one_arena(void)
{
#ifdef M_ARENA_MAX
	mallopt(M_ARENA_MAX, 1);
#endif
}
