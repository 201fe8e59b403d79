"""The accessor's methods for modes and their mode numbers."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

import xarray as xr

from intershot._api.accessor.base import Selection, warn
from intershot._api.docstrings import fill_docstrings
from intershot._reader.view import Channels, Limits, Times, check_count
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.names import some_of


@fill_docstrings
class ModeMethods(Selection):
    """A part of `Accessor`."""

    def modes(
        self, *, time: Limits = None, band: Limits = None, channels: Channels | None = None
    ) -> xr.Dataset:
        """Find the coherent modes, the pick-up and the events, as the report lists them.

        The raw signal is searched, so the run's `stft` and `chunk_size` make no difference.

        Parameters
        ----------
        time : (float, float), float or None
            (start, end) in s, with None for an open end, or one time, which stands for its chunk.
            Only these samples are searched. None searches all.
        $modes_band
        $channels

        Returns
        -------
        xarray.Dataset
            frequency, frequency_start, frequency_end, bandwidth : (mode)
                The mean, the first and the last frequency, and a broad mode's width, in Hz.
            t_start, t_end, t_lock : (mode)
                When the mode starts and ends, and when its rotation stops or NaN, in s.
            behaviour : (mode)
                "steady", "chirping", "slowing", "locking" or "broad".
            n, m, residual, n_runner_up, runner_up_residual : (mode)
                The mode numbers, or NaN where the array cannot tell, the RMS error of their fit
                in rad, and the same for the n that fits next best.
            n_alternatives, m_alternatives : (mode, n_alternative or m_alternative)
                The other numbers that fit about as well, padded with NaN.
            rms : (mode)
                The RMS in the channels where it is largest, in the signal's units.
            reference, peak_coherence : (mode)
                The channel that the phases refer to, and its highest coherence with another.
            centre_R, centre_z, k_z : (mode)
                The centre of the mode's power in m, and its upward wavenumber in rad/m, or NaN
                where the channels' positions do not tell.
            phase_inversion_radius, surface_q, surface_q_error, m_from_q : (mode)
                The R in m at which its phase inverts, as an island's does. With an equilibrium, q
                where the mode lies with its uncertainty, and whether m is named from that.
            harmonic_of, group : (mode)
                The index of a harmonic's fundamental or NaN, and a number that repeats share.
            path_time, path_frequency, path_rms : (mode, point)
                The mode's frequency and RMS at 64 times from its start to its end.
            path : (mode, time)
                The frequency in each chunk, in Hz, or NaN where the mode was not seen.
            amplitude, cross_phase, coherence : (mode, channel)
                Each channel's RMS, its lag behind the reference in rad, and its coherence with the
                reference. The phase is NaN where the channel does not see the mode.
            pickup_frequency, pickup_rms : (pickup)
                The lines that are not the plasma's.
            event_time, event_duration, event_kind, inversion_radius : (event)
                Each "burst" and "crash" in s, and a crash's inversion radius in m or NaN.
            sees_event : (event, channel)
                Whether the channel sees the event.
            gap_start, gap_end : (gap)
                The spans in s that were not searched, since most channels are not finite there.
            is_searched, is_reversed : (channel)
                Whether the channel was fit to be searched, and seems to be wired the wrong way.

            The strongest mode comes first. The attributes `searched_band`, `shortest_s` and
            `fewest_cycles` say what could have been seen. `n_untested` counts the weak lines that
            were left out, and `is_reduced` is 1 if only sums of the channels were searched.

        See Also
        --------
        shot.intershot.plot.mode : One mode's amplitude and phase as maps.
        intershot.report : A page with the modes and the channels' health.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> mode = shot.intershot.modes().isel(mode=0)
        >>> print(f"{mode.frequency / 1e3:.1f} kHz from {mode.t_start:.2f} s, {mode.k_z:.0f} rad/m")
        12.0 kHz from 0.04 s, 15 rad/m
        """
        # These import Numba, which is slow.
        from intershot._physics.compiling import compiling_search_on_all_cores
        from intershot._physics.modes.merging import modes_of_any

        view = self._view(time, band, None, channels, by_sample=True, by_bin=False)
        with compiling_search_on_all_cores():
            return modes_of_any(view)

    def mode_number(
        self,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.Dataset:
        """Fit the toroidal and poloidal numbers of the strongest coherent pattern in a band.

        A mode cos(wt - n phi - m theta) has the numbers n and m. Every integer from -20 to 20 is
        tried, on the raw signal. The channels need `phi` or `theta`, from the input or from
        `source.geometry`. Gains, transfer functions and reversed channels are allowed for.
        With an `equilibrium`, a coil's R and z will do for theta, and each m is fitted to the
        straight-field-line angle of its surface q = m / n.

        Parameters
        ----------
        $sample_times
        $band
        $channels
        $array_nfft

        Returns
        -------
        xarray.Dataset
            n, m : scalar
                The best integers, or NaN where the array cannot tell.
            residual, m_residual : (candidate)
                The RMS difference in rad between the phases and the fit of each integer, as n and
                as m. It is NaN if the channels do not differ in that angle.
            n_alternative, m_alternative : (candidate)
                True for the other integers that fit about as well, such as the array's aliases.
            frequency : scalar
                The frequency of the band's peak, in Hz.
            coherence : (channel)
                Each channel's coherence with the pattern. All are 0 if nothing is coherent.
            phase, phase_error, deviation : (channel)
                The corrected lag from an arbitrary zero, its statistical error, and its difference
                from the best fit, in rad. They are NaN if the channel does not see the pattern.
            reversed : (channel)
                True for a channel that this pattern shows to be wired the other way round.
            theta_star : (channel)
                With an equilibrium, the angle in rad to which the best m was fitted, or NaN.
            resonant_rho_pol : scalar
                With an equilibrium, the outermost surface with q = m / n, or NaN if there is none.

        Warns
        -----
        UserWarning
            If m is from less than half a turn of theta*. `modes` gives no such m.

        See Also
        --------
        mode_number_spectrogram : n against time and frequency.
        """
        from intershot._physics.array_spectra import mode_number  # SciPy is slow to import

        # Without nfft, the segments are made long enough for the band.
        view = self._view(
            time, band, nfft, channels, by_sample=True, by_bin=bool(nfft), averages="segments"
        )
        return mode_number(view, warn)

    def mode_number_spectrogram(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        step: float | None = None,
    ) -> xr.DataArray:
        """Return the toroidal number n against time and frequency, from the raw signal.

        The channels need `phi`. Of an array's aliases, the one nearest to zero is given.

        Parameters
        ----------
        $sample_time
        $band
        $channels
        $array_nfft
        $array_step

        Returns
        -------
        xarray.DataArray
            n as (time, frequency). It is NaN where the channels are not coherent, where no integer
            fits, and where the best would be a guess. The attribute `reversed_channels` names the
            channels that were found to be wired the other way round, and were allowed for.

        See Also
        --------
        mode_number : The fit in one band and span of time, with its alternatives.
        """
        from intershot._physics.array_spectra import mode_number_spectrogram

        view = self._view(time, band, nfft, channels, step=step, by_sample=True, by_bin=bool(nfft))
        return mode_number_spectrogram(view, step)

    def locked_mode(
        self,
        n: int = 1,
        *,
        time: Limits = None,
        channels: Channels | None = None,
        baseline: Times = None,
        drift: bool = True,
        integrate: bool | None = None,
        step: float | None = None,
    ) -> xr.Dataset:
        """Fit the amplitude and toroidal phase of one n against time, whether it turns or not.

        The channels are a toroidal ring of coils or saddle loops, with `phi`. Their field, less
        a baseline, is fitted as offset + amplitude cos(phase - n phi), beside other low n. Gains
        and reversed coils are allowed for, and masked channels are left out.

        Parameters
        ----------
        $locked_n
        $sample_time
        $channels
        $locked_options

        Returns
        -------
        xarray.Dataset
            amplitude, amplitude_error : (time)
                The peak field and its standard error, in the signal's units or its integral's.
                The errors come from the coils' scatter and from the baseline's unsteadiness. They
                are NaN if there is no spare coil.
            phase, phase_error : (time)
                In rad. The field is largest at phi = phase / n.
            frequency : (time)
                The rate of the phase in Hz, or NaN where the amplitude is under three errors.
            offset, residual : (time)
                The n = 0 field, and the RMS scatter of the coils about the fit.
            t_lock : scalar
                When the strongest rotation stops, in s, or NaN if none is seen to.
            baseline : (span, end)
                The start and the end of each span of the baseline, in s.
            used, reversed : (channel)
                Whether the channel was fitted, and was found to be wired the other way round.

        Raises
        ------
        InputError
            If the channels cannot tell n from all lower numbers.

        See Also
        --------
        mode_number : The n of a mode that rotates.

        Examples
        --------
        Six coils measure dB/dt of a mode of 2 mT, which slows from 2 kHz and stops at 0.06 s:

        >>> import xarray as xr
        >>> t, phi = np.arange(20_000) / 2e5, np.deg2rad([0, 50, 130, 180, 240, 310])
        >>> phase = 1 - np.pi * 2e3 * np.clip(0.06 - t, 0, None) ** 2 / 0.06
        >>> rate = np.gradient(2e-3 * np.cos(phase - phi[:, None]), t, axis=1)
        >>> rate += 0.01 * np.random.default_rng(0).standard_normal(rate.shape)
        >>> labels = {"time": t, "phi": ("channel", phi)}
        >>> coils = xr.DataArray(rate, labels, ("channel", "time"), attrs={"units": "T/s"})
        >>> mode = intershot.analyse(coils).intershot.locked_mode(1)
        >>> last = mode.isel(time=-1)
        >>> print(f"{mode.t_lock:.2f} s, {1e3 * last.amplitude:.1f} mT, {last.phase:.1f} rad")
        0.06 s, 2.0 mT, 1.0 rad
        """
        from intershot._physics.locked_modes import doubtful_units, locked_mode, one_ring
        from intershot._physics.phase_fit import MAX_NUMBER

        if check_count(n, "n", -MAX_NUMBER, MAX_NUMBER) == 0:
            raise InputError("n must not be 0. The n = 0 field is the result's offset, for any n.")
        for name, value in (("drift", drift), ("integrate", integrate)):
            if value not in (None, True, False):
                raise InputError(f"{name} must be True or False, not {value!r}.")
        view = self._view(time, None, None, channels, step=step, by_sample=True, by_bin=False)
        view, others = one_ring(view, n)
        if others:
            warn(
                f"Only the ring of {some_of(view.shot.channels[view.rows].tolist())} is fitted, "
                f"and not {some_of(others)} at other poloidal positions. Choose with channels."
            )
        if integrate is None and (units := doubtful_units(view)):
            warn(
                f"Signals {units} are taken to be fields. Give integrate=True if they are dB/dt, "
                "and integrate=False if they are integrated already."
            )
        return locked_mode(view, n, baseline, step, integrate=integrate, drift=bool(drift))
