package main

// Many goroutines that are started before any is waited for. They have no handles, so each writes
// its result to a place of its own, which is cheaper than a channel.

import (
	"sync"
	"time"
)

type results struct {
	values  []uint64
	pending sync.WaitGroup
}

func (r *results) set(index uint64, value uint64) {
	r.values[index] = value
	r.pending.Done()
}

func (r *results) sum() (sum uint64) {
	r.pending.Wait()
	for _, value := range r.values {
		sum += value
	}
	return sum
}

func inBatches(p params, start func(r *results, place, index uint64)) sample {
	before := processorNanoseconds()
	r := &results{values: make([]uint64, p.size)}
	var sum uint64
	for first := uint64(0); first < p.operations; first += p.size {
		r.pending.Add(len(r.values))
		for place := uint64(0); place < p.size; place++ {
			start(r, place, first+place)
		}
		sum += r.sum()
	}
	return sample{processorNanoseconds() - before, sum}
}

func burst(p params) sample {
	return inBatches(p, func(r *results, place, index uint64) { go r.set(place, index) })
}

func sleepers(p params) sample {
	var naps naps
	return inBatches(p, func(r *results, place, index uint64) {
		nap := naps.draw()
		go func() {
			time.Sleep(nap)
			r.set(place, index)
		}()
	})
}

func sumSubtree(first, leaves uint64) uint64 {
	if leaves == 1 {
		return first
	}
	r := &results{values: make([]uint64, 10)}
	r.pending.Add(len(r.values))
	for child := uint64(0); child < 10; child++ {
		child := child
		go func() { r.set(child, sumSubtree(first+child*(leaves/10), leaves/10)) }()
	}
	return r.sum()
}

func skynet(p params) sample {
	before := processorNanoseconds()
	sum := sumSubtree(0, p.size)
	return sample{processorNanoseconds() - before, sum}
}

func unstarted(p params) sample {
	// The scheduler may preempt the spawner. A goroutine that then ended would not be counted.
	var measured sync.WaitGroup
	measured.Add(1)
	before := residentBytes()
	r := &results{values: make([]uint64, p.size)}
	r.pending.Add(len(r.values))
	for index := uint64(0); index < p.size; index++ {
		index := index
		go func() {
			measured.Wait()
			r.set(index, index)
		}()
	}
	growth := residentBytes() - before
	measured.Done()
	return sample{growth, r.sum()}
}
