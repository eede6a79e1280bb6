# Containers may use their own files and the network, but not mount or tune the kernel.
profile @NAME@ flags=(attach_disconnected, mediate_deleted) {
  capability,
  file,
  network,
  unix,
  umount,
  deny mount,

  signal (receive),
  signal (send) peer=@NAME@,
  ptrace (readby, tracedby),
  ptrace (read, trace) peer=@NAME@,

  deny /proc/* w,
  deny /proc/{kcore,sysrq-trigger} rwklx,
  deny /proc/{acpi,bus,driver,fs,irq,scsi}/** w,
  deny /proc/sys/{abi,debug,dev,fs,user,vm}/** w,
  deny /proc/sys/kernel/{core_pattern,hotplug,modprobe,poweroff_cmd,sysrq} w,
  deny /sys/{block,bus,class,dev,devices,hypervisor,kernel,module,power}/** wklx,
  deny /sys/{firmware,kernel/security,devices/virtual/powercap}/** rwklx,
}
