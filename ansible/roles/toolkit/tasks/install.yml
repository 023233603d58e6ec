---
- name: Install NVIDIA's container toolkit
  when: "'absent' in toolkit_trial.stdout_lines"
  block:
    - name: Look for NVIDIA's repository among the host's own
      ansible.builtin.command: apt-cache madison nvidia-container-toolkit
      register: toolkit_offered
      changed_when: false

    - name: Fetch NVIDIA's signing key
      ansible.builtin.get_url:
        url: "{{ toolkit_repository }}/gpgkey"
        dest: /usr/share/keyrings/nvidia-container-toolkit.asc
        mode: "0644"
      when: toolkit_offered.stdout == ''

    # In the file that NVIDIA's own instructions write: two entries with two keys would stop apt.
    - name: Add NVIDIA's repository
      ansible.builtin.copy:
        content: >
          deb [signed-by=/usr/share/keyrings/nvidia-container-toolkit.asc]
          {{ toolkit_repository }}/stable/deb/$(ARCH) /
        dest: /etc/apt/sources.list.d/nvidia-container-toolkit.list
        mode: "0644"
        force: false
      when: toolkit_offered.stdout == ''

    - name: Install the toolkit
      ansible.builtin.apt:
        name: nvidia-container-toolkit
        update_cache: true
        lock_timeout: 600

- name: Test the GPUs with the toolkit
  ansible.builtin.import_tasks: try.yml

# Docker 29.3 and later look for AMD's GPUs if NVIDIA's toolkit was missing when they started.
- name: Let the engine find the toolkit
  when: toolkit_trial.stdout is search('could not select device driver|no known GPU vendor|AMD CDI spec not found')
  block:
    # meslab knows this task by its name, and asks the user.
    - name: Check that the engine may be restarted
      ansible.builtin.assert:
        that: toolkit_may_restart_engine | bool or engine_is_new | default(false) | bool
        fail_msg: >-
          The engine finds NVIDIA's toolkit only after a restart, which stops its containers.
          Restart it yourself, or set toolkit_may_restart_engine.
        quiet: true

    - name: Restart the engine
      ansible.builtin.service:
        name: docker
        state: restarted

- name: Test the GPUs again
  ansible.builtin.import_tasks: try.yml

- name: Check that a container gets the GPUs
  ansible.builtin.assert:
    that: "'works' in toolkit_trial.stdout_lines"
    fail_msg: "A container that asked for the GPUs got: {{ toolkit_trial.stdout_lines[1:] | join(' ') }}"
    quiet: true
