# The emulated boards. Sourced by `run`, and by the scripts that check and measure firmware.

# Sets `target` and `qemu` for a board.
select_board() {
  qemu=(qemu-system-arm -machine "${1%-softfp}")
  [[ $1 != riscv* ]] || qemu=(qemu-system-riscv32 -machine virt -bios none)
  case $1 in
    microbit) target=thumbv6m-none-eabi ;;
    mps2-an385) target=thumbv7m-none-eabi ;;
    mps2-an386) target=thumbv7em-none-eabihf ;;
    mps2-an386-softfp) target=thumbv7em-none-eabi ;;
    mps2-an505) target=thumbv8m.main-none-eabihf ;;
    riscv32-virt) target=riscv32imac-unknown-none-elf ;;
    riscv32imc-virt) target=riscv32imc-unknown-none-elf qemu+=(-cpu 'rv32,a=false,f=false,d=false') ;;
    *)
      echo "usage: $0 microbit|mps2-an385|mps2-an386|mps2-an386-softfp|mps2-an505|riscv32-virt|riscv32imc-virt" >&2
      exit 2
      ;;
  esac
}

# Runs an image with one argument. Each instruction takes 64 ns of virtual time and sleep is skipped,
# so a run is the same every time, however busy the host is.
boot() {
  timeout "${BOOT_TIMEOUT:-60}" "${qemu[@]}" -display none -serial none -monitor none -net none \
    -icount shift=6,sleep=off -rtc clock=vm -semihosting-config "enable=on,target=native,arg=$2" \
    -kernel "$1" </dev/null 2> >(grep -v "has no peer" >&2)
}
