// The ways in which gpujob finds the driver's functions.
#pragma once

#include "cuda.h"

struct route {
	const char *name;
	void *(*find)(const struct cuda_function *);
	int flag; // Which default stream's variants it wants.
};

extern const struct route *route;

const struct route *route_named(const char *name);
void *route_find(const char *symbol);

#define CU(symbol) ((__typeof__(symbol) *)route_find(#symbol))
