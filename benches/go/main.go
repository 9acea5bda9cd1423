// The Go peer. harness/src/workload.rs defines the routines, and harness/src/program.rs the
// command line.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
)

var routines = map[string]func(params) sample{
	"yield":           yielding,
	"spawn":           spawn,
	"channel":         channel,
	"timeout":         timeout,
	"pool":            pooled,
	"parked":          parked,
	"yield-priority":  yieldingBesideSleeper,
	"burst":           burst,
	"sleepers":        sleepers,
	"skynet":          skynet,
	"unstarted":       unstarted,
	"idle-after-deep": idleAfterDeep,
}

func main() {
	runtime.GOMAXPROCS(1)
	if err := dispatch(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func dispatch(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "list":
		for name := range routines {
			fmt.Println("go", name)
		}
		fmt.Println("go http")
		return nil
	case len(args) == 3 && args[1] == "http":
		return serve(args[2])
	case len(args) == 4 && routines[args[1]] != nil:
		size, err := strconv.ParseUint(args[2], 10, 64)
		if err != nil {
			return err
		}
		operations, err := strconv.ParseUint(args[3], 10, 64)
		if err != nil {
			return err
		}
		result := routines[args[1]](params{size, operations})
		fmt.Println(result.quantity, result.checksum)
		return nil
	}
	return errors.New("expected `list`, or go ROUTINE (SIZE OPERATIONS | ADDRESS)")
}
