package main

// Shared counters are plain, as in the other languages: there is one thread, and benches/run turns
// off preemption by signal.

import (
	"math"
	"runtime"
	"runtime/debug"
	"sync"
	"time"
)

func yielding(p params) sample {
	// Keeps a collection that spawning would begin out of the timed region.
	debug.SetGCPercent(-1)
	var (
		turnsLeft uint64 = math.MaxUint64
		entered   uint64
		start     time.Time
		result    sample
		tasks     sync.WaitGroup
	)
	tasks.Add(int(p.size))
	for i := uint64(0); i < p.size; i++ {
		go func() {
			defer tasks.Done()
			if entered++; entered == p.size {
				turnsLeft, start = p.operations, time.Now()
			}
			var turns uint64
			for ; turnsLeft > 0; turns++ {
				turnsLeft--
				runtime.Gosched()
			}
			if result.quantity == 0 {
				result = since(start, 0)
			}
			if 2*turns*p.size >= p.operations {
				result.checksum++
			}
		}()
	}
	tasks.Wait()
	return result
}

func yieldingBesideSleeper(p params) sample {
	go time.Sleep(time.Hour)
	return yielding(p)
}

func spawn(p params) sample {
	results := make(chan uint64, 1)
	start := time.Now()
	var sum uint64
	for index := uint64(0); index < p.operations; index++ {
		go func(index uint64) { results <- index }(index)
		sum += <-results
	}
	return since(start, sum)
}

func channel(p params) sample {
	requests, replies := make(chan uint64, 1), make(chan uint64, 1)
	go func() {
		for value := range requests {
			replies <- value
		}
	}()
	start := time.Now()
	var sum uint64
	for index := uint64(0); index < p.operations; index++ {
		requests <- index
		sum += <-replies
	}
	return since(start, sum)
}

// A timedReceiver reuses one timer, which is cheaper than time.After.
type timedReceiver struct {
	from     <-chan uint64
	timer    *time.Timer
	timeouts timeouts
}

func newTimedReceiver(from <-chan uint64) *timedReceiver {
	return &timedReceiver{from: from, timer: time.NewTimer(time.Hour)}
}

func (r *timedReceiver) receive() uint64 {
	r.timer.Reset(r.timeouts.draw())
	select {
	case value := <-r.from:
		r.timer.Stop()
		return value
	case <-r.timer.C:
		panic("a receive timed out")
	}
}

func timeout(p params) sample {
	startSleepers(p.size, false, new(timeouts).draw)
	requests, replies := make(chan uint64, 1), make(chan uint64, 1)
	go func() {
		for receiver := newTimedReceiver(requests); ; {
			replies <- receiver.receive()
		}
	}()
	receiver := newTimedReceiver(replies)
	runtime.GC()
	start := time.Now()
	var sum uint64
	for index := uint64(0); index < p.operations; index++ {
		requests <- index
		sum += receiver.receive()
	}
	return since(start, sum)
}

func startSleepers(count uint64, deep bool, draw func() time.Duration) (asleep uint64) {
	for i := uint64(0); i < count; i++ {
		go func(duration time.Duration) {
			if deep {
				touchStack()
			}
			asleep++
			time.Sleep(duration)
		}(draw())
	}
	for asleep < count {
		runtime.Gosched()
	}
	return asleep
}

func pooled(p params) sample {
	var sum uint64
	start := time.Now()
	workers := newPool(p.size)
	for index := uint64(0); index < p.operations; index++ {
		index := index
		workers.submit(func() { sum += index })
	}
	workers.close()
	return since(start, sum)
}

func parked(p params) sample {
	before := residentBytes()
	asleep := startSleepers(p.size, false, func() time.Duration { return time.Hour })
	return sample{residentBytes() - before, asleep}
}

func idleAfterDeep(p params) sample {
	before := residentBytes()
	asleep := startSleepers(p.size, true, func() time.Duration { return time.Hour })
	time.Sleep(12 * time.Second)
	return sample{residentBytes() - before, asleep}
}
