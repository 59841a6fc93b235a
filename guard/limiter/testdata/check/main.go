// Prints whether this build carries the library.
package main

import (
	"fmt"

	"vramrun/guard/limiter"
)

func main() { fmt.Println(limiter.Check()) }
