// Hands out hooks to programs that open the driver at run time.
// One that finds it by dlvsym, RTLD_DEEPBIND or a library's RTLD_NEXT gets none, and is left to polling.
//
// Sanitizers and allocators call dlsym before anything is initialised, so for other
// names than CUDA's this file calls only dlvsym, and it is never instrumented.
#include "driver.h"
#include "musl.h"

#include <dlfcn.h>

typedef void *lookup_function(void *handle, const char *symbol);

static lookup_function *next_dlsym(void) {
	static lookup_function *_Atomic next;
	if (!next)
		next = (lookup_function *)(dlvsym ? dlvsym(RTLD_NEXT, "dlsym", DL_VERSION) : musl_dlsym());
	return next;
}

void *real_dlsym(void *handle, const char *symbol) {
	void *volatile found = next_dlsym()(handle, symbol); // No tail call: RTLD_NEXT is to mean after this library.
	return found;
}

static int hook_of(const char *symbol) {
	if (!symbol || symbol[0] != 'c' || symbol[1] != 'u')
		return -1;
	for (int id = 0; id < HOOK_COUNT; id++)
		for (const char *a = symbol, *b = hooks[id].symbol; *a == *b; a++, b++)
			if (!*a)
				return id;
	return -1;
}

static void *find_hooked(void *handle, const char *symbol) {
	int id = hook_of(symbol);
	void *real = driver_loaded(id); // First, so that dlerror tells of the program's own lookup.
	void *found = real_dlsym(handle, symbol);
	if (found == hooks[id].function && !real)
		return real_dlsym(RTLD_NEXT, symbol); // A hook must not pass for a driver that isn't there.
	return found && found == real ? hooks[id].function : found;
}

__attribute__((used)) lookup_function *choose_lookup(void *handle, const char *symbol) {
	return handle != RTLD_NEXT && hook_of(symbol) >= 0 ? find_hooked : next_dlsym();
}

// glibc takes the scope of RTLD_NEXT and RTLD_DEFAULT from the return address. So dlsym
// must jump, not call, which only assembly can promise.
__asm__(".pushsection .text\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        ".p2align 4\n"
        "dlsym:\n"
        ".cfi_startproc\n"
#if defined(__x86_64__)
        "endbr64\n"
        "sub $24, %rsp\n"
        ".cfi_adjust_cfa_offset 24\n"
        "mov %rdi, (%rsp)\n"
        "mov %rsi, 8(%rsp)\n"
        "call choose_lookup\n"
        "mov (%rsp), %rdi\n"
        "mov 8(%rsp), %rsi\n"
        "add $24, %rsp\n"
        ".cfi_adjust_cfa_offset -24\n"
        "jmp *%rax\n"
#elif defined(__aarch64__)
        "hint 34\n" // bti c, for assemblers that predate it.
        "stp x29, x30, [sp, -32]!\n"
        ".cfi_adjust_cfa_offset 32\n"
        ".cfi_rel_offset x29, 0\n"
        ".cfi_rel_offset x30, 8\n"
        "stp x0, x1, [sp, 16]\n"
        "bl choose_lookup\n"
        "mov x16, x0\n"
        "ldp x0, x1, [sp, 16]\n"
        "ldp x29, x30, [sp], 32\n"
        ".cfi_adjust_cfa_offset -32\n"
        ".cfi_restore x29\n"
        ".cfi_restore x30\n"
        "br x16\n"
#else
#error "the limiter is for x86-64 and aarch64"
#endif
        ".cfi_endproc\n"
        ".size dlsym, .-dlsym\n"
        ".popsection\n");
