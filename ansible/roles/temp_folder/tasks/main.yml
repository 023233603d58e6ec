---
# In each of these folders, Ansible makes a folder of mode 0700 for each task.
- name: Find a temporary folder that root can use
  ansible.builtin.raw: >-
    sh -c 'for each in /var/tmp /tmp /dev/shm; do
    [ ! -k $each ] || findmnt -no OPTIONS -T $each | grep -qw -e noexec -e ro || echo usable=$each;
    done'
  register: temp_folder_found
  changed_when: false
  check_mode: false
  when: ansible_remote_tmp is not defined

- name: Use that folder
  ansible.builtin.set_fact:
    ansible_remote_tmp: "{{ temp_folder_usable[0] }}" # noqa: var-naming[no-role-prefix]
  vars:
    temp_folder_usable: "{{ temp_folder_found.stdout | default('') | regex_findall('usable=(/[a-z/]+)') }}"
  when: temp_folder_usable | length > 0
